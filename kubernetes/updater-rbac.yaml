# All that the updater asks of the API server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: joulebook
  namespace: joulebook
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: joulebook
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: joulebook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: joulebook
subjects:
  - kind: ServiceAccount
    name: joulebook
    namespace: joulebook
