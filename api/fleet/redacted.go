package fleet

// Redacted stands in a Cluster for a credential that the reader may not see. A write that has it in the
// same place keeps the stored value, and it is never stored itself.
const Redacted = "REDACTED"
