# Without TLS, dask does not ask who is calling, so admit only the cluster, its clients and the operator.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: boundreg
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: boundreg}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: boundreg}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: boundreg-client}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
