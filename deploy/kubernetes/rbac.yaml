# All that `nodewise sync` needs: it can read pods and nodes, and change nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: nodewise
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodewise
  namespace: nodewise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodewise-reader
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodewise-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodewise-reader
subjects:
  - kind: ServiceAccount
    name: nodewise
    namespace: nodewise
