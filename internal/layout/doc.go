// Package layout has only tests, which check what each package may import, and the links of the manual.
package layout
