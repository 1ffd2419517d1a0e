package finding

import "slices"

// Catalog declares every code, grouped by kind.
var Catalog = slices.Concat(joiningCatalog, machineCatalog, quorumCatalog, recoveryCatalog, workloadsCatalog, fleetCatalog)
