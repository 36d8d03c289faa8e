# cordon serve, with its sandboxes as pods in the same namespace. It needs role.yaml, and the Secret cordon-keys.
# Name your two images below; docs/kubernetes-server.md has the steps.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cordon
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cordon
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cordon
subjects:
  - kind: ServiceAccount
    name: cordon
---
# A sandbox belongs to the server that made it, so each server has a name of its own, such as cordon-0.cordon.
apiVersion: v1
kind: Service
metadata:
  name: cordon
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: cordon-server
  ports:
    - name: http
      port: 7878
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cordon
spec:
  serviceName: cordon
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: cordon-server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cordon-server
    spec:
      serviceAccountName: cordon
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: registry.example.com/cordon:1
          command: [cordon, serve]
          args:
            - --backend=kubernetes
            - --template=base=registry.example.com/sandbox:1
            - --pool=2
            - --listen=0.0.0.0:7878
            - --allow-plain-http
            - --key-file=/etc/cordon/keys
          env:
            - name: HOME
              value: /var/lib/cordon
          ports:
            - name: http
              containerPort: 7878
          readinessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 2
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: keys
              mountPath: /etc/cordon
              readOnly: true
            - name: state
              mountPath: /var/lib/cordon
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: keys
          secret:
            secretName: cordon-keys
            defaultMode: 0440
        - name: state
          emptyDir: {}
        - name: tmp
          emptyDir: {}
