package kubevela

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	type fields = map[string]spec.Schema
	text := func(about string) spec.Schema { return *spec.StringProperty().WithDescription(about) }
	flag := func(about string) spec.Schema { return *spec.BooleanProperty().WithDescription(about) }
	object := func(about string, properties fields) spec.Schema {
		return spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}, Description: about, Properties: properties}}
	}
	refer := func(model string) *spec.Schema { return &spec.Schema{SchemaProps: spec.SchemaProps{Ref: ref(model)}} }

	all := map[string]common.OpenAPIDefinition{}
	add := func(kind, about string, properties fields, dependencies ...string) {
		properties["apiVersion"], properties["kind"] = text("The object's group and version."), text("The object's kind.")
		schema := object(about, properties)
		schema.AddExtension("x-kubernetes-group-version-kind", []any{
			map[string]any{"group": GroupName, "version": version, "kind": kind},
		})
		all[modelPrefix+kind] = common.OpenAPIDefinition{Schema: schema, Dependencies: dependencies}
	}
	addWithList := func(kind, about string, properties fields) {
		objectMeta, listMeta := metav1.ObjectMeta{}.OpenAPIModelName(), metav1.ListMeta{}.OpenAPIModelName()
		properties["metadata"] = *refer(objectMeta)
		add(kind, about, properties, objectMeta)
		add(kind+"List", "A list of "+kind+"s.",
			fields{"metadata": *refer(listMeta), "items": *spec.ArrayProperty(refer(modelPrefix + kind))}, listMeta, modelPrefix+kind)
	}

	add("ClusterGatewayProxyOptions", "A request that is passed on to a cluster.", fields{})
	addWithList("ClusterGateway", "A read-only view of a Cluster: how it is reached, and its health.", fields{
		"spec": object("How the cluster is reached.", fields{
			"provider": text("Who hosts the cluster."),
			"access": object("The cluster's address and type of credential.", fields{
				"endpoint": object("Where the cluster is.", fields{
					"type": text("Always Const."),
					"const": object("A fixed address.", fields{
						"address":  text("The URL of the cluster's API server."),
						"insecure": flag("Whether any certificate is accepted from it."),
					}),
				}),
				"credential": object("The stored credential, without its value.", fields{"type": text("The type of the credential.")}),
			}),
		}),
		"status": object("The outcome of the last check.", fields{
			"healthy":       flag("Whether the Cluster is Ready."),
			"healthyReason": text("Why it is not."),
		}),
	})
	addWithList("VirtualCluster", "A read-only view of a Cluster, or of the hub.", fields{
		"spec": object("What is known of the cluster.", fields{
			"alias":           text("The name to display."),
			"accepted":        flag("Whether the cluster's inventory accepts it."),
			"endpoint":        text(`The URL of the cluster's API server, or "-".`),
			"credential-type": text("The type of the stored credential."),
		}),
	})
	return all
}
