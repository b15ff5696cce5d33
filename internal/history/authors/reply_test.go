package authors

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestRepliesAreReadInEveryEncoding(t *testing.T) {
	held := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "u", ResourceVersion: "7", DeletionTimestamp: new(metav1.Now()), DeletionGracePeriodSeconds: new(int64(30))}}
	plain := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db", UID: "v", ResourceVersion: "8"}}
	finalized := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "job", Finalizers: []string{"x"}}}
	for _, format := range serializer.NewCodecFactory(scheme.Scheme, serializer.WithSerializer(cbor.NewSerializerInfo)).SupportedMediaTypes() {
		for object, want := range map[runtime.Object][]Outcome{
			&held: {OutcomeOf(&held)},
			&corev1.PodList{Items: []corev1.Pod{plain, finalized}}:   {OutcomeOf(&plain), OutcomeOf(&finalized)},
			&metav1.Status{Details: &metav1.StatusDetails{UID: "u"}}: {{UID: "u"}},
		} {
			body, err := runtime.Encode(scheme.Codecs.WithoutConversion().EncoderForVersion(format.Serializer, corev1.SchemeGroupVersion), object)
			if err != nil {
				t.Fatal(err)
			}
			var zipped bytes.Buffer
			zip := gzip.NewWriter(&zipped)
			_, _ = zip.Write(body)
			_ = zip.Close()
			for encoding, body := range map[string][]byte{"": body, "gzip": zipped.Bytes()} {
				header := http.Header{"Content-Type": {format.MediaType}, "Content-Encoding": {encoding}}
				var got []Outcome
				if readReply(header, body, func(o Outcome) { got = append(got, o) }); !slices.Equal(got, want) {
					t.Errorf("%v: got %v, want %v", header, got, want)
				}
				for cut := range body { // a member may break off anywhere
					readReply(header, body[:cut], func(Outcome) {})
				}
			}
		}
	}
}
