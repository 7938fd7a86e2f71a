//go:build rdma && linux && cgo

// libibverbs and librdmacm are loaded at run time, so that a program starts on a host that lacks
// them. Each of their functions that the package calls is listed here, and gets a stand-in in
// libraries.c. One that is missing from the list fails to link.

#define VERBS_FUNCTIONS(F) \
	F(void, ibv_ack_async_event, (struct ibv_async_event *a), (a)) \
	F(void, ibv_ack_cq_events, (struct ibv_cq *a, unsigned b), (a, b)) \
	F(struct ibv_pd *, ibv_alloc_pd, (struct ibv_context *a), (a)) \
	F(int, ibv_close_device, (struct ibv_context *a), (a)) \
	F(struct ibv_comp_channel *, ibv_create_comp_channel, (struct ibv_context *a), (a)) \
	F(struct ibv_cq *, ibv_create_cq, (struct ibv_context *a, int b, void *c, struct ibv_comp_channel *d, int e), (a, b, c, d, e)) \
	F(struct ibv_qp *, ibv_create_qp, (struct ibv_pd *a, struct ibv_qp_init_attr *b), (a, b)) \
	F(struct ibv_srq *, ibv_create_srq, (struct ibv_pd *a, struct ibv_srq_init_attr *b), (a, b)) \
	F(int, ibv_dealloc_pd, (struct ibv_pd *a), (a)) \
	F(int, ibv_dereg_mr, (struct ibv_mr *a), (a)) \
	F(int, ibv_destroy_comp_channel, (struct ibv_comp_channel *a), (a)) \
	F(int, ibv_destroy_cq, (struct ibv_cq *a), (a)) \
	F(int, ibv_destroy_qp, (struct ibv_qp *a), (a)) \
	F(int, ibv_destroy_srq, (struct ibv_srq *a), (a)) \
	F(void, ibv_free_device_list, (struct ibv_device **a), (a)) \
	F(int, ibv_get_async_event, (struct ibv_context *a, struct ibv_async_event *b), (a, b)) \
	F(int, ibv_get_cq_event, (struct ibv_comp_channel *a, struct ibv_cq **b, void **c), (a, b, c)) \
	F(struct ibv_device **, ibv_get_device_list, (int *a), (a)) \
	F(const char *, ibv_get_device_name, (struct ibv_device *a), (a)) \
	F(int, ibv_modify_qp, (struct ibv_qp *a, struct ibv_qp_attr *b, int c), (a, b, c)) \
	F(struct ibv_context *, ibv_open_device, (struct ibv_device *a), (a)) \
	F(int, ibv_query_device, (struct ibv_context *a, struct ibv_device_attr *b), (a, b)) \
	F(int, ibv_query_port, (struct ibv_context *a, uint8_t b, struct _compat_ibv_port_attr *c), (a, b, c)) \
	F(int, ibv_query_qp, (struct ibv_qp *a, struct ibv_qp_attr *b, int c, struct ibv_qp_init_attr *d), (a, b, c, d)) \
	F(struct ibv_mr *, ibv_reg_mr, (struct ibv_pd *a, void *b, size_t c, int d), (a, b, c, d)) \
	F(struct ibv_mr *, ibv_reg_mr_iova2, (struct ibv_pd *a, void *b, size_t c, uint64_t d, unsigned e), (a, b, c, d, e)) \
	F(const char *, ibv_wc_status_str, (enum ibv_wc_status a), (a))

#define CM_FUNCTIONS(F) \
	F(int, rdma_accept, (struct rdma_cm_id *a, struct rdma_conn_param *b), (a, b)) \
	F(int, rdma_ack_cm_event, (struct rdma_cm_event *a), (a)) \
	F(int, rdma_bind_addr, (struct rdma_cm_id *a, struct sockaddr *b), (a, b)) \
	F(int, rdma_connect, (struct rdma_cm_id *a, struct rdma_conn_param *b), (a, b)) \
	F(struct rdma_event_channel *, rdma_create_event_channel, (void), ()) \
	F(int, rdma_create_id, (struct rdma_event_channel *a, struct rdma_cm_id **b, void *c, enum rdma_port_space d), (a, b, c, d)) \
	F(void, rdma_destroy_event_channel, (struct rdma_event_channel *a), (a)) \
	F(int, rdma_destroy_id, (struct rdma_cm_id *a), (a)) \
	F(int, rdma_disconnect, (struct rdma_cm_id *a), (a)) \
	F(int, rdma_establish, (struct rdma_cm_id *a), (a)) \
	F(void, rdma_free_devices, (struct ibv_context **a), (a)) \
	F(int, rdma_get_cm_event, (struct rdma_event_channel *a, struct rdma_cm_event **b), (a, b)) \
	F(struct ibv_context **, rdma_get_devices, (int *a), (a)) \
	F(int, rdma_init_qp_attr, (struct rdma_cm_id *a, struct ibv_qp_attr *b, int *c), (a, b, c)) \
	F(int, rdma_listen, (struct rdma_cm_id *a, int b), (a, b)) \
	F(int, rdma_notify, (struct rdma_cm_id *a, enum ibv_event_type b), (a, b)) \
	F(int, rdma_reject, (struct rdma_cm_id *a, const void *b, uint8_t c), (a, b, c)) \
	F(int, rdma_reject_ece, (struct rdma_cm_id *a, const void *b, uint8_t c), (a, b, c)) \
	F(int, rdma_resolve_addr, (struct rdma_cm_id *a, struct sockaddr *b, struct sockaddr *c, int d), (a, b, c, d)) \
	F(int, rdma_resolve_route, (struct rdma_cm_id *a, int b), (a, b)) \
	F(int, rdma_set_option, (struct rdma_cm_id *a, int b, int c, void *d, size_t e), (a, b, c, d, e))

// The stand-ins have symbols of their own, so that they take no calls from other code in a program
// that also links the libraries.
#define PRAGMA(text) _Pragma(#text)
#define RENAME(result, name, parameters, arguments) PRAGMA(redefine_extname name wv_##name)
VERBS_FUNCTIONS(RENAME)
CM_FUNCTIONS(RENAME)

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

// wv_load_libraries returns the loader's complaint, for the caller to free, or NULL.
char *wv_load_libraries(void);
