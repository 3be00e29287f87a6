# The gateways keep no state. But a Deployment does not wait for a terminating pod, so its drains
# overlap and their rates add up. A StatefulSet replaces a pod only when the last is back.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: neap-gateway
spec:
  serviceName: neap-gateway-nodes
  replicas: 3
  podManagementPolicy: OrderedReady
  updateStrategy: { type: RollingUpdate }
  # For the load balancer to take a new pod in before the next one drains.
  minReadySeconds: 10
  selector:
    matchLabels: { app.kubernetes.io/name: neap-gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/name: neap-gateway }
    spec:
      # Longer than drain.deadline. drain.announce does the work of a preStop sleep.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: neap-gateway }
      containers:
        - name: gateway
          image: neap-gateway
          ports:
            - { name: clients, containerPort: 8000 }
            - { name: api, containerPort: 9000 }
          env:
            - name: NEAP_API__KEY
              valueFrom: { secretKeyRef: { name: neap, key: API_KEY } }
            - name: NEAP_AUTH__HMAC_SECRET
              valueFrom: { secretKeyRef: { name: neap, key: HMAC_SECRET } }
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: neap, key: REDIS_PASSWORD } }
            - name: NEAP_ENGINE__URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379
            # Without a CPU limit, the default is a loop for each core of the machine.
            - name: NEAP_THREADS
              valueFrom: { resourceFieldRef: { resource: requests.cpu } }
            # The ingress controller's addresses, for X-Forwarded-For. Narrow it to your pod network.
            - name: NEAP_LISTENERS__0__TRUSTED_PROXIES
              value: '["10.0.0.0/8"]'
          resources:
            requests: { cpu: "2", memory: 2Gi }
            # Above clients.max_total_queue.
            limits: { memory: 2Gi }
          readinessProbe:
            httpGet: { path: /readyz, port: api }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Not /readyz, which fails in a drain.
          livenessProbe:
            httpGet: { path: /healthz, port: api }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/neap, readOnly: true }
            - { name: data, mountPath: /var/lib/neap }
      volumes:
        - { name: settings, configMap: { name: neap-gateway } }
        - { name: data, emptyDir: {} }
---
# Evictions, as by `kubectl drain`, also take one pod at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: neap-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: neap-gateway }
