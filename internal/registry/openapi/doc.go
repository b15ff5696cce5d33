// Package openapi holds the OpenAPI definitions of the gateway's own API. hack/generate.sh writes them.
package openapi
