groups:
  - name: viewfuse-events
    interval: 1s
    rules:
      # A short event falls between scrapes, but the time of the last one stays. It becomes the
      # label `raised`, which makes each event an alert of its own. The alert stands for at least a
      # minute; `changes` sees to that even if Prometheus's clock is ahead of the server's.
      # A recovered event is one that a crash kept from being scraped, or that outlasted a snooze.
      - alert: ViewfuseAbnormalEvent
        expr: |
          count_values without () ("raised", floor(
            viewfuse_last_event_timestamp_seconds > 0
            and (
              (viewfuse_event_active == 1 unless viewfuse_scene_quiet == 1)
              or abs(time() - viewfuse_last_event_timestamp_seconds) < 60
              or changes(viewfuse_last_event_timestamp_seconds[1m]) > 0
                and viewfuse_events_total > 0
              or abs(time() - viewfuse_recovered_event_timestamp_seconds) < 60
            )
            unless viewfuse_last_event_quiet == 1
          ))
        labels: {service: viewfuse, severity: critical}
        annotations:
          summary: Abnormal movement in {{ $labels.scene }}. Look at the scene now.
          link: >-
            {{ with printf "viewfuse_scene_info{scene=%q}" $labels.scene | query -}}
            {{ first . | label "url" }}{{ end }}

      # An event in the frames that an edge kept through an outage. The series lasts a minute.
      - alert: ViewfuseAbnormalEvent
        expr: count_values without () ("raised", floor(viewfuse_late_event_timestamp_seconds))
        labels: {service: viewfuse, severity: critical, found: late}
        annotations:
          summary: >-
            Abnormal movement in {{ $labels.scene }} at {{ $labels.raised | humanizeTimestamp }},
            found late, after an outage. Look at the event.
          link: >-
            {{ with printf "viewfuse_scene_info{scene=%q}" $labels.scene | query -}}
            {{ first . | label "url" }}{{ end }}

  - name: viewfuse-health
    interval: 5s
    rules:
      # The reason is looked up rather than joined: as a label, each change of it would start the
      # wait anew. The second line is a camera that keeps dropping out for less than that wait.
      # A new edge compiles at its first start, so this and the next alert give it two minutes.
      - alert: ViewfuseCameraDown
        expr: |
          viewfuse_camera_up == 0 unless on (scene, camera) (
            viewfuse_camera_fault{reason="starting"}
            unless on (scene, camera) viewfuse_camera_up offset 100s
          )
          or avg_over_time(viewfuse_camera_up[5m]) < 0.5 and changes(viewfuse_camera_up[5m]) > 6
        for: 20s
        labels: {service: viewfuse, severity: warning}
        annotations:
          reason: >-
            {{ with printf "viewfuse_camera_fault{scene=%q,camera=%q}" $labels.scene $labels.camera | query -}}
            {{ first . | label "reason" }}{{ else }}unsteady{{ end }}
          summary: >-
            {{ $reason := "unsteady" -}}
            {{ with printf "viewfuse_camera_fault{scene=%q,camera=%q}" $labels.scene $labels.camera | query -}}
            {{ $reason = first . | label "reason" }}{{ end -}}
            Camera {{ $labels.scene }}/{{ $labels.camera }} is down ({{ $reason }}).
            {{ if eq $reason "no_edge" }}Start its edge, or mend the edge's link to the server.
            {{- else if eq $reason "login_refused" }}Store the right password with `viewfuse camera password`.
            {{- else if eq $reason "stalled" "frozen" }}Restart the camera.
            {{- else if eq $reason "dark" }}Uncover the lens, or light the scene.
            {{- else if eq $reason "turned_away" }}Turn it back, or confirm its new aim.
            {{- else if eq $reason "behind" }}Take load off its edge, the link or the server.
            {{- else }}Check its power, network and address with `viewfuse probe`.{{ end }}

      - alert: ViewfuseSceneBlind
        expr: |
          viewfuse_scene_state{state="blind"} == 1 unless on (scene) (
            viewfuse_camera_fault{reason="starting"} unless on (scene) viewfuse_scene_state offset 100s
          )
        for: 20s
        labels: {service: viewfuse, severity: critical}
        annotations:
          summary: >-
            No camera of {{ $labels.scene }} is being scored
            {{- with printf "viewfuse_coverage_loss{scene=%q,cause!='learning'}" $labels.scene | query }}
            ({{ first . | label "cause" }}){{ end }}, so no event can be raised there. Watch it by
            other means, and see why with `viewfuse status`.

      # Coverage looks back a minute, so the wait keeps one short outage from firing this as well.
      # A scene that keeps going blind for less than that alert's wait does fire it.
      - alert: ViewfuseSceneDegraded
        expr: |
          viewfuse_coverage_ratio < 0.8
          unless ignoring (cause) viewfuse_coverage_loss{cause="learning"}
          unless on (scene) min_over_time(viewfuse_scene_state{state="blind"}[20s]) == 1
        for: 1m
        labels: {service: viewfuse, severity: warning}
        annotations:
          summary: >-
            Only {{ $value | humanizePercentage }} of {{ $labels.scene }}/{{ $labels.camera }} is scored
            {{- with printf "viewfuse_coverage_loss{scene=%q,camera=%q}" $labels.scene $labels.camera | query }}
            ({{ first . | label "cause" }}){{ end }}, so events there may be missed.
            `viewfuse status` says what to do.

      - alert: ViewfuseSceneFault
        expr: viewfuse_scene_fault == 1
        for: 20s
        labels: {service: viewfuse, severity: critical}
        annotations:
          summary: >-
            {{ $labels.scene }} has lost a model, or one of its detectors fails, is paused or
            cannot run. `viewfuse status` says which, and what to do.

      - alert: ViewfuseServerDown
        expr: up{job="viewfuse"} == 0 or absent(up{job="viewfuse"})
        for: 20s
        labels: {service: viewfuse, severity: critical}
        annotations:
          summary: >-
            The fusion server {{ with $labels.instance }}at {{ . }} {{ end }}does not answer, so its
            scenes are not watched. Read its log, and start it again.

      - alert: ViewfuseFallingBehind
        expr: |
          1 - rate(viewfuse_latency_seconds_bucket{le="1.0"}[1m])
            / ignoring (le) rate(viewfuse_latency_seconds_count[1m]) > 0.1
        for: 2m
        labels: {service: viewfuse, severity: warning, symptom: late_scores}
        annotations:
          summary: >-
            At {{ $labels.instance }}, {{ $value | humanizePercentage }} of scores come over a
            second late. Give the server more CPU, or move scenes to another.

      - alert: ViewfuseFallingBehind
        expr: |
          (
            sum without (reason) (rate(viewfuse_dropped_total{reason=~"stale|late"}[1m]))
              + rate(viewfuse_edge_skipped_frames_total[1m])
            or rate(viewfuse_edge_skipped_frames_total[1m])
          ) + rate(viewfuse_edge_unsent_total[1m])
          > 0.1 * rate(viewfuse_descriptors_total[1m])
        for: 2m
        labels: {service: viewfuse, severity: warning, symptom: lost_frames}
        annotations:
          summary: >-
            {{ $labels.scene }}/{{ $labels.camera }} loses {{ printf "%.1f" $value }} frames a second
            to overload. Use its sub-stream, give its edge or the server more CPU, or check the link.

      - alert: ViewfuseLearningOverdue
        expr: viewfuse_learning_overdue == 1
        for: 1m
        labels: {service: viewfuse, severity: warning}
        annotations:
          summary: >-
            A model for {{ $labels.scene }} is overdue. `viewfuse status` says what it waits for.

      - alert: ViewfuseBudgetOverspent
        expr: viewfuse_budget_overspent == 1
        for: 1m
        labels: {service: viewfuse, severity: warning}
        annotations:
          summary: >-
            {{ $labels.scene }} raises far more events than its false-alarm budget. Review them in
            the console: mark the false ones, and mask what causes them.

      - alert: ViewfuseConfigError
        expr: viewfuse_config_error == 1
        for: 1m
        labels: {service: viewfuse, severity: warning}
        annotations:
          summary: >-
            The server at {{ $labels.instance }} has refused a change to its site folder.
            `viewfuse status` names the fault; mend it.

      - alert: ViewfuseServerFault
        expr: viewfuse_server_fault{part!="store"} == 1
        for: 10s
        labels: {service: viewfuse, severity: critical}
        annotations:
          summary: >-
            The server at {{ $labels.instance }} has a fault in its {{ $labels.part }}.
            `viewfuse status` names it.

      - alert: ViewfuseStoreFault
        expr: viewfuse_store_fault == 1
        for: 10s
        labels: {service: viewfuse, severity: critical}
        annotations:
          summary: >-
            The server at {{ $labels.instance }} cannot store events or evidence. Free space on its
            disk, or mend the disk, before restarting it: unwritten events wait in its memory.

      - alert: ViewfuseHeartbeatFailing
        expr: viewfuse_heartbeat_up == 0
        for: 2m
        labels: {service: viewfuse, severity: warning}
        annotations:
          summary: >-
            The server at {{ $labels.instance }} cannot call its heartbeat address. Its console and
            log say why.

      - alert: ViewfuseNotificationsStuck
        expr: viewfuse_outbox_oldest_age_seconds > 120
        labels: {service: viewfuse, severity: critical}
        annotations:
          summary: >-
            Notifications to {{ $labels.target }} have waited {{ $value | humanizeDuration }}. Check
            that it is up, and that its address and secret are right.
