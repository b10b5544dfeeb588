// Package plan turns backend kernels into the launches that carry them out. It
// starts nothing, so every choice that it makes can be tested without a GPU.
//
// A backend kernel says what to compute. Its planner, a method of plan in the file
// named after it, decides how: which templates of package kernels to specialise, with
// which defines, on what grid, and what to leave to cuBLASLt. One kernel may take
// several steps, as when a cast must measure an amax before it can scale.
//
// Planners also ask for memory, of three kinds, which a [Schedule] lays out in one
// allocation:
//
//	zeroed   cleared at the start of every run, for atomic maxima and counts
//	table    constant arguments that are too many for a launch's parameters
//	scratch  undefined, and shared by all kernels, since they run in turn
//
// That memory has no address while planning. Arguments therefore hold tensors, and
// tables are functions, until the engine has allocated it and called Schedule.Place.
// Only Hopper's tensor maps need the driver, and only then.
package plan
