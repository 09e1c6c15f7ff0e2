package dray

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

const completionTimeout = 3 * time.Second

func complete(cmd *cobra.Command, flag string, with cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, with) // It fails only for a flag that the line before did not make.
}

// completing offers nothing when the cluster does not answer.
func (f *clusterFlags) completing(cmd *cobra.Command, names func(context.Context, *session) []string) ([]cobra.Completion, cobra.ShellCompDirective) {
	s, err := f.connect()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	return names(ctx, s), cobra.ShellCompDirectiveNoFileComp
}

func (f *clusterFlags) completeJobs(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return f.completing(cmd, func(ctx context.Context, s *session) (names []string) {
		list, _ := s.jobs(ctx, s.namespace)
		for _, j := range list.Jobs {
			names = append(names, cobra.CompletionWithDesc(j.Name, j.Kind+", "+string(j.Phase)))
		}
		return names
	})
}

func (f *clusterFlags) completeNodes(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return f.completeNames(cmd, api.GroupVersion.WithKind("EdgeNodeList"), typed[:strings.LastIndex(typed, ",")+1])
}

func (f *clusterFlags) completeNamespaces(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return f.completeNames(cmd, corev1.SchemeGroupVersion.WithKind("NamespaceList"), "")
}

func (f *clusterFlags) completeNames(cmd *cobra.Command, kind schema.GroupVersionKind, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return f.completing(cmd, func(ctx context.Context, s *session) (names []string) {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind)
		_ = s.List(ctx, &list)
		for _, item := range list.Items {
			names = append(names, prefix+item.Name)
		}
		return names
	})
}
