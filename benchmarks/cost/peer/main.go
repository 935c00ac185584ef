// The cost benchmark's peer on client-go. Arguments: WORK COUNT NAMESPACES, with commas between them.
//
// It does the same work as with_tenure.py, and prints the same lines.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func announce(what string) {
	fmt.Printf("%s at %.6f\n", what, float64(time.Now().UnixMicro())/1e6)
}

// tally announces the first reconcile, and the one with which every object has had its turn.
type tally struct {
	sync.Mutex
	seen  map[cache.ObjectName]bool
	count int
}

func (t *tally) add(key cache.ObjectName) {
	t.Lock()
	defer t.Unlock()
	if t.seen[key] {
		return
	}
	t.seen[key] = true
	if len(t.seen) == 1 {
		announce("first reconcile")
	}
	if len(t.seen) == t.count {
		announce("done")
	}
}

func informer(client rest.Interface, resource, namespace string, kind runtime.Object) cache.SharedInformer {
	source := cache.NewListWatchFromClient(client, resource, namespace, fields.Everything())
	return cache.NewSharedInformer(source, kind, 0)
}

func dropManagedFields(object any) (any, error) {
	if accessor, err := meta.Accessor(object); err == nil {
		accessor.SetManagedFields(nil)
	}
	return object, nil
}

// waitFor polls more often than cache.WaitForCacheSync, whose 100 ms would double the start-up.
func waitFor(ctx context.Context, informer cache.SharedInformer) {
	for !informer.HasSynced() && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
}

func cachePods(ctx context.Context, kube *kubernetes.Clientset, namespace string, count int, lean bool) {
	pods := informer(kube.CoreV1().RESTClient(), "pods", namespace, &corev1.Pod{})
	if lean {
		pods.SetTransform(dropManagedFields)
	}
	go pods.Run(ctx.Done())
	waitFor(ctx, pods)
	if len(pods.GetStore().ListKeys()) != count {
		panic("the cache lacks Pods")
	}
	announce("done")
	<-ctx.Done()
}

func lead(ctx context.Context, kube *kubernetes.Clientset, namespace string, work func(context.Context)) {
	identity := strconv.Itoa(os.Getpid())
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: "operator"},
			Client:     kube.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		},
		LeaseDuration:   15 * time.Second,
		RenewDeadline:   10 * time.Second,
		RetryPeriod:     2 * time.Second,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: work,
			OnStoppedLeading: func() {},
			OnNewLeader:      func(leader string) { fmt.Println("the lock is led by", leader) },
		},
	})
}

func main() {
	work, count, namespaces := os.Args[1], must(strconv.Atoi(os.Args[2])), strings.Split(os.Args[3], ",")
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	config := must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config.QPS = -1 // No rate limit, as in controller-runtime.
	connection := must(rest.HTTPClientFor(config))
	builtIn := rest.CopyConfig(config)
	builtIn.ContentType = runtime.ContentTypeProtobuf
	kube := must(kubernetes.NewForConfigAndClient(builtIn, connection))
	if work == "pods" || work == "lean-pods" {
		cachePods(ctx, kube, namespaces[0], count, work == "lean-pods")
		return
	}
	operator := newOperator(kube, siteClient(config, connection), work == "children", count)
	operator.watch(ctx, namespaces)
	lead(ctx, kube, namespaces[0], operator.run)
}
