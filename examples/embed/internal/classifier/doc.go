// Package classifier is a Gorgonia program that takes in Octocoral's layers and solver.
//
// [Compare] trains several models on the same batches, so their code shows what changes
// when a program adopts them, and their lines what that does to its results. [Study] then
// compares recipes on one of them, over several seeds.
package classifier
