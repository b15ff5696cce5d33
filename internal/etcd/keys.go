package etcd

// The keys, and folders of keys, below the etcd prefix. Package backup must know each that outlives a run.
const (
	ClustersKey           = "cluster.karmada.io/clusters"
	ResourceRegistriesKey = "search.karmada.io/resourceRegistries"
	AbsentClustersKey     = "fleetgate.dev/absentclusters"
	SecretsKey            = "fleetgate.dev/secrets"
	RedeemedKey           = "fleetgate.dev/redeemed"
	RemovedKey            = "fleetgate.dev/removed"
	RestoredKey           = "fleetgate.dev/restored"
	AuthorityKey          = "fleetgate.dev/authority"
	RotationsKey          = "fleetgate.dev/rotations"
	CredentialsKey        = "fleetgate.dev/credentials"
	GuardsKey             = "fleetgate.dev/guards" // only copies, which a backup must not hold
	RunKey                = "fleetgate.dev/run"
	ReplicasKey           = "fleetgate.dev/replicas"
)

// EncryptedPrefix starts every stored value that an encryption provider wrote.
const EncryptedPrefix = "k8s:enc:"
