// Package layout has only tests, which check what each package may import.
package layout
