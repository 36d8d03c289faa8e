apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cordon
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
