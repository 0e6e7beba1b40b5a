# Example rules for Prometheus. They expect the jobs coolmesh, flux and coold.
groups:
  - name: coolmesh
    rules:
      - alert: ProgramDown
        expr: up{job=~"coolmesh|flux|coold"} == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer" }
      - alert: NoLeader
        expr: max(coolmesh_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No control node leads: apps serve, but nothing is deployed or healed" }
      - alert: DatabaseAway
        expr: coolmesh_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot reach its database" }
      - alert: ServersAway
        expr: max by (standing) (coolmesh_servers{standing!="present"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $value }} servers are {{ $labels.standing }}" }
      - alert: ApiErrors
        expr: sum(rate(coolmesh_requests_total{status=~"5.."}[5m])) / sum(rate(coolmesh_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Over 5% of API requests fail" }
      - alert: CertificatesFailing
        expr: max(coolmesh_failing_certificates) > 0
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "{{ $value }} domains cannot get a certificate" }
      - alert: NotificationsStuck
        expr: max(coolmesh_queued_notifications) > 0
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "Notifications are not being delivered" }
      - alert: CloudServerStuck
        expr: max by (phase) (coolmesh_cloud_servers{phase=~"failed|destroying"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "A cloud server is {{ $labels.phase }}, and may still be charged for" }
      - alert: FluxTimeouts
        expr: sum by (instance) (rate(flux_requests_total{outcome="dispatch_timeout"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Hosts leave requests of {{ $labels.instance }} unanswered" }
      - alert: AgentCutOff
        expr: coold_flux_streams == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} reaches no Flux" }
      - alert: MeshLagging
        expr: coold_mesh_lag > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The replica on {{ $labels.instance }} is behind" }
      - alert: HostCertificateEnding
        expr: coold_certificate_expiry_seconds - time() < 14 * 86400
        for: 1h
        labels: { severity: critical }
        annotations: { summary: "The certificate of {{ $labels.instance }} ends within two weeks" }
