//go:build rdma && linux && cgo

#include <dlfcn.h>
#include <string.h>
#include "libraries.h"

// The parentheses keep verbs.h's macros of the same names from being expanded.
#define STAND_IN(result, name, parameters, arguments) \
	static __typeof__(name) *real_##name; \
	result (name) parameters { return real_##name arguments; }
VERBS_FUNCTIONS(STAND_IN)
CM_FUNCTIONS(STAND_IN)

#define OPEN(file) \
	if (!(library = dlopen(file, RTLD_NOW))) \
		return strdup(dlerror());
#define FIND(result, name, parameters, arguments) \
	if (!(real_##name = dlsym(library, #name))) \
		return strdup(dlerror());

char *wv_load_libraries(void) {
	void *library;
	OPEN("libibverbs.so.1")
	VERBS_FUNCTIONS(FIND)
	OPEN("librdmacm.so.1")
	CM_FUNCTIONS(FIND)
	return NULL;
}
