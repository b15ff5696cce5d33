package kubeconfig

import (
	"errors"
	"regexp"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Parse decodes the UTF-8 content of the kubeconfig at an absolute path, and makes the paths in it
// absolute. An error reads as a statement about the file, and quotes no credential.
func Parse(path string, data []byte) (*clientcmdapi.Config, error) {
	// client-go would take one of them, and the other clusters would be missing without a word.
	if len(regexp.MustCompile(`(?m)^contexts:`).FindAllIndex(data, 2)) > 1 {
		return nil, errors.New("holds several kubeconfigs, one after another; keep them as files of their own and name each with --members")
	}
	config, err := clientcmd.Load(data)
	if err != nil {
		return nil, errors.New(describeLoadError(err))
	}
	for _, cluster := range config.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range config.AuthInfos {
		user.LocationOfOrigin = path
	}
	for _, context := range config.Contexts {
		context.LocationOfOrigin = path
	}
	if err := clientcmd.ResolveLocalPaths(config); err != nil {
		return nil, err
	}
	return config, nil
}

// describeLoadError keeps only the known harmless parts of a decoder's message. The rest can quote
// the file: for a repeated user name, client-go prints every user with its token.
func describeLoadError(err error) string {
	for _, known := range []struct{ pattern, text string }{
		{`Named(Cluster|Context|Extension).* duplicate name ("[^"\n]*")`, "has more than one $1 named $2; rename or remove one"},
		{`NamedAuthInfo.* duplicate name ("[^"\n]*")`, "has more than one User named $1; rename or remove one"},
		{`yaml: .*(control characters are not allowed|UTF-8 octet|invalid Unicode character)`, "is not UTF-8 text, or has control characters; save it as UTF-8"},
		{`yaml: line (\d+):`, "is not valid YAML or JSON near line $1"},
		{`yaml: `, "is not valid YAML or JSON"},
		{`illegal base64 data`, "has a certificate-authority-data, client-certificate-data or client-key-data that is not base64"},
		{`cannot unmarshal (\w+).* into Go struct field \w*\.([\w.-]+)`, "has a value of the wrong type ($1) at $2"},
		{`no kind "(\w+)" is registered for version "([\w./-]+)"`, "has kind $1 and apiVersion $2, where a kubeconfig has Config and v1"},
	} {
		pattern := regexp.MustCompile(known.pattern)
		if match := pattern.FindStringSubmatchIndex(err.Error()); match != nil {
			return string(pattern.ExpandString(nil, known.text, err.Error(), match))
		}
	}
	return "is not a kubeconfig"
}
