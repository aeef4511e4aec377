apiVersion: v1
kind: Service
metadata:
  name: fifojoin
  labels: {app.kubernetes.io/name: fifojoin}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # A pod that is restoring or stuck must still be scraped.
  selector: {app.kubernetes.io/name: fifojoin}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fifojoin
spec:
  serviceName: fifojoin
  replicas: 2
  podManagementPolicy: Parallel # Kafka's group spreads the partitions, so no pod waits for another.
  selector:
    matchLabels: {app.kubernetes.io/name: fifojoin}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fifojoin}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fifojoin}
      containers:
        - name: worker
          image: fifojoin
          command: [fifojoin, run, /etc/fifojoin/job.toml]
          envFrom:
            - secretRef: {name: fifojoin}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: job, mountPath: /etc/fifojoin, readOnly: true}
            - {name: state, mountPath: /data/state}
      volumes:
        - name: job
          configMap: {name: fifojoin-job}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi} # See docs/sizing.md, and name a storageClassName with local SSDs.
