package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const finalizer, workers = "example.com/site", 8

// caches holds one namespace's informers.
type caches struct{ sites, configMaps, deployments cache.SharedInformer }

// operator reads only from its caches, and writes only what differs.
type operator struct {
	kube     *kubernetes.Clientset
	sites    rest.Interface
	children bool
	caches   map[string]caches
	queue    workqueue.TypedRateLimitingInterface[cache.ObjectName]
	tally    tally
}

func newOperator(kube *kubernetes.Clientset, sites rest.Interface, children bool, count int) *operator {
	return &operator{
		kube: kube, sites: sites, children: children, caches: map[string]caches{},
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]()),
		tally: tally{seen: map[cache.ObjectName]bool{}, count: count},
	}
}

func ready(site *Site) bool {
	return slices.Contains(site.Finalizers, finalizer) && meta.IsStatusConditionTrue(site.Status.Conditions, "Ready")
}

func (o *operator) enqueueOwner(child any) {
	if gone, ok := child.(cache.DeletedFinalStateUnknown); ok {
		child = gone.Obj
	}
	object := child.(metav1.Object)
	if owner := metav1.GetControllerOf(object); owner != nil && owner.Kind == siteKind.Kind {
		o.queue.Add(cache.NewObjectName(object.GetNamespace(), owner.Name))
	}
}

// watch fills the caches. The echoes of the operator's own writes start no reconcile.
func (o *operator) watch(ctx context.Context, namespaces []string) {
	onSite := cache.ResourceEventHandlerFuncs{
		AddFunc: func(site any) { o.queue.Add(cache.MetaObjectToName(site.(*Site))) },
		UpdateFunc: func(before, after any) {
			old, site := before.(*Site), after.(*Site)
			if old.Generation != site.Generation || ready(old) && !ready(site) {
				o.queue.Add(cache.MetaObjectToName(site))
			}
		},
	}
	onChild := cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(_, child any) { o.enqueueOwner(child) },
		DeleteFunc: o.enqueueOwner,
	}
	var started []cache.SharedInformer
	start := func(informer cache.SharedInformer, handler cache.ResourceEventHandler) cache.SharedInformer {
		informer.SetTransform(dropManagedFields)
		must(informer.AddEventHandler(handler))
		go informer.Run(ctx.Done())
		started = append(started, informer)
		return informer
	}
	for _, namespace := range namespaces {
		c := caches{sites: start(informer(o.sites, "sites", namespace, &Site{}), onSite)}
		if o.children {
			c.configMaps = start(informer(o.kube.CoreV1().RESTClient(), "configmaps", namespace, &corev1.ConfigMap{}), onChild)
			c.deployments = start(informer(o.kube.AppsV1().RESTClient(), "deployments", namespace, &appsv1.Deployment{}), onChild)
		}
		o.caches[namespace] = c
	}
	for _, informer := range started {
		waitFor(ctx, informer)
	}
}

func (o *operator) run(ctx context.Context) {
	announce("leading")
	for i := 0; i < workers; i++ {
		go func() {
			for ctx.Err() == nil {
				key, _ := o.queue.Get()
				if err := o.reconcile(ctx, key); err != nil {
					fmt.Println(key, err)
					o.queue.AddRateLimited(key)
				} else {
					o.queue.Forget(key)
					o.tally.add(key)
				}
				o.queue.Done(key)
			}
		}()
	}
}

func cached[T any](informer cache.SharedInformer, object metav1.Object) *T {
	found, _, _ := informer.GetStore().GetByKey(cache.MetaObjectToName(object).String())
	typed, _ := found.(*T)
	return typed
}

// write sends a request about a site, and returns the site as it is stored.
func write(ctx context.Context, request *rest.Request, site *Site, body any) (*Site, error) {
	stored := &Site{}
	err := request.Namespace(site.Namespace).Resource("sites").Name(site.Name).Body(body).Do(ctx).Into(stored)
	return stored, err
}

func (o *operator) reconcile(ctx context.Context, key cache.ObjectName) (err error) {
	site := cached[Site](o.caches[key.Namespace].sites, &metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name})
	if site == nil {
		return nil
	}
	if !o.children {
		if site.Status.Replicas != site.Spec.Replicas {
			patch := fmt.Appendf(nil, `{"status":{"replicas":%d}}`, site.Spec.Replicas)
			_, err = write(ctx, o.sites.Patch(types.MergePatchType).SubResource("status"), site, patch)
		}
		return err
	}
	site = site.DeepCopyObject().(*Site)
	held := slices.Contains(site.Finalizers, finalizer)
	if site.DeletionTimestamp != nil {
		if held {
			site.Finalizers = slices.DeleteFunc(site.Finalizers, func(name string) bool { return name == finalizer })
			_, err = write(ctx, o.sites.Put(), site, site)
		}
		return err
	}
	if !held {
		site.Finalizers = append(site.Finalizers, finalizer)
		if site, err = write(ctx, o.sites.Put(), site, site); err != nil {
			return err
		}
	}
	if err = o.syncConfigMap(ctx, site); err != nil {
		return err
	}
	if err = o.syncDeployment(ctx, site); err != nil {
		return err
	}
	condition := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Deployed", Message: "The site is deployed"}
	if meta.SetStatusCondition(&site.Status.Conditions, condition) {
		_, err = write(ctx, o.sites.Put().SubResource("status"), site, site)
	}
	return err
}

func childOf(site *Site) metav1.ObjectMeta {
	owners := []metav1.OwnerReference{*metav1.NewControllerRef(site, siteKind)}
	return metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name, OwnerReferences: owners}
}

func (o *operator) syncConfigMap(ctx context.Context, site *Site) (err error) {
	client := o.kube.CoreV1().ConfigMaps(site.Namespace)
	switch found := cached[corev1.ConfigMap](o.caches[site.Namespace].configMaps, site); {
	case found == nil:
		_, err = client.Create(ctx, &corev1.ConfigMap{ObjectMeta: childOf(site), Data: site.Spec.Settings}, metav1.CreateOptions{})
	case !metav1.IsControlledBy(found, site):
		err = fmt.Errorf("the ConfigMap has another owner")
	case !maps.Equal(found.Data, site.Spec.Settings):
		found = found.DeepCopy()
		found.Data = site.Spec.Settings
		_, err = client.Update(ctx, found, metav1.UpdateOptions{})
	}
	return err
}

func (o *operator) syncDeployment(ctx context.Context, site *Site) (err error) {
	labels := map[string]string{"site": site.Name}
	settings := &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: site.Name}}
	container := corev1.Container{Name: "web", Image: site.Spec.Image, EnvFrom: []corev1.EnvFromSource{{ConfigMapRef: settings}}}
	spec := appsv1.DeploymentSpec{
		Replicas: &site.Spec.Replicas,
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{container}},
		},
	}
	client := o.kube.AppsV1().Deployments(site.Namespace)
	switch found := cached[appsv1.Deployment](o.caches[site.Namespace].deployments, site); {
	case found == nil:
		_, err = client.Create(ctx, &appsv1.Deployment{ObjectMeta: childOf(site), Spec: spec}, metav1.CreateOptions{})
	case !metav1.IsControlledBy(found, site):
		err = fmt.Errorf("the Deployment has another owner")
	case !equality.Semantic.DeepDerivative(spec, found.Spec):
		found = found.DeepCopy()
		found.Spec = spec
		_, err = client.Update(ctx, found, metav1.UpdateOptions{})
	}
	return err
}
