// Package rules says what is wrong in one cluster. It keeps no state of its own, and sends no request.
//
// An object passes three steps. Type.MayBeTroubled looks at a few fields of every change, and lets nearly all go. Type.Examine
// decodes the rest, runs the type's rules, and keeps only their findings, as a Suspect. Judge turns all Suspects of a
// cluster into one Problem for each cause.
//
// A rule is a function from an object to its Findings. To add one, write it beside those of its type, name it in
// Builtin, see that the type's mayBeTroubled lets its objects through, and add a case to its test.
package rules
