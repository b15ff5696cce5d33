package sample

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1beta1 "k8s.io/api/storage/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// betaAPI makes an API server serve a version that a later release removes.
const betaAPI = "--runtime-config=storage.k8s.io/v1beta1=true"

// addFindings gives the reports something to find in a cluster.
func addFindings(ctx context.Context, client kubernetes.Interface, authority *fleettest.Authority, c cluster) error {
	create := metav1.CreateOptions{}
	pair, err := authority.IssueUntil(time.Now().Add(time.Duration(c.certificateDays)*24*time.Hour+time.Hour), "shop.example.com")
	if err != nil {
		return err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "web-tls"}, Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key},
	}
	if _, err := client.CoreV1().Secrets(namespace).Create(ctx, secret, create); err != nil {
		return err
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}
	node.Status.NodeInfo.KubeletVersion = c.kubelet
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastTransitionTime: metav1.Now()}}
	if _, err := client.CoreV1().Nodes().Create(ctx, node, create); err != nil {
		return err
	}
	if c.warmsCache {
		job := &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "warm-cache"}, Spec: batchv1.CronJobSpec{Schedule: "0 5 * * *"}}
		template := podTemplate("warm", "nginx", "50m")
		template.Spec.RestartPolicy = corev1.RestartPolicyNever
		job.Spec.JobTemplate.Spec.Template = template
		if _, err := client.BatchV1().CronJobs(namespace).Create(ctx, job, create); err != nil {
			return err
		}
	}
	if c.usesBetaAPI {
		class := &storagev1beta1.VolumeAttributesClass{ObjectMeta: metav1.ObjectMeta{Name: "fast"}, DriverName: "disk.example.com", Parameters: map[string]string{"iops": "3000"}}
		// The machine may have an API server of a release that lacks it.
		if _, err := client.StorageV1beta1().VolumeAttributesClasses().Create(ctx, class, metav1.CreateOptions{FieldManager: "helm"}); !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
