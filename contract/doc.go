// Package contract holds what the supervisor and the programs of upstream/ both read or write: files, and
// requests and replies on pipes. It imports only the standard library, so that neither side links the other's.
//
// Both sides come from one binary, so most of these formats need no version. A comment marks
// each one that is stored or that passes between nodes, which an upgrade must still understand.
package contract
