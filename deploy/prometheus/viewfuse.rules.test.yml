# promtool test rules deploy/prometheus/viewfuse.rules.test.yml
rule_files: [viewfuse.rules.yml]
evaluation_interval: 5s

tests:
  - name: events that no scrape saw active are each an alert for a minute
    interval: 15s
    input_series:
      - {series: 'viewfuse_last_event_timestamp_seconds{scene="plaza"}', values: 0x2 37.5x7 157.5x9}
      - {series: 'viewfuse_events_total{scene="plaza"}', values: 0x2 1x7 2x9}
      - {series: 'viewfuse_event_active{scene="plaza"}', values: 0x20}
      - {series: 'viewfuse_last_event_quiet{scene="plaza"}', values: 0x20}
      - &info {series: 'viewfuse_scene_info{scene="plaza",url="http://console/scenes/plaza"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 30s, alertname: ViewfuseAbnormalEvent, exp_alerts: []}
      - eval_time: 45s
        alertname: ViewfuseAbnormalEvent
        exp_alerts: &first
          - exp_labels: {service: viewfuse, severity: critical, scene: plaza, raised: "37"}
            exp_annotations: &look
              summary: Abnormal movement in plaza. Look at the scene now.
              link: http://console/scenes/plaza
      - {eval_time: 95s, alertname: ViewfuseAbnormalEvent, exp_alerts: *first}
      - {eval_time: 120s, alertname: ViewfuseAbnormalEvent, exp_alerts: []}
      - eval_time: 165s
        alertname: ViewfuseAbnormalEvent
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: critical, scene: plaza, raised: "157"}
            exp_annotations: *look

  - name: an event stamped by a clock that was far ahead is no alert for ever
    interval: 15s
    input_series:
      - {series: 'viewfuse_last_event_timestamp_seconds{scene="plaza"}', values: 90000x10}
      - {series: 'viewfuse_event_active{scene="plaza"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 120s, alertname: ViewfuseAbnormalEvent, exp_alerts: []}

  - name: a long event stays an alert until it ends
    interval: 15s
    input_series:
      - {series: 'viewfuse_last_event_timestamp_seconds{scene="plaza"}', values: 0x2 37.5x17}
      - {series: 'viewfuse_event_active{scene="plaza"}', values: 0x2 1x12 0x4}
      - *info
    alert_rule_test:
      - {eval_time: 225s, alertname: ViewfuseAbnormalEvent, exp_alerts: *first}
      - {eval_time: 240s, alertname: ViewfuseAbnormalEvent, exp_alerts: []}

  - name: a snooze ends a long event's alert, once that has had its minute
    interval: 15s
    input_series:
      - {series: 'viewfuse_last_event_timestamp_seconds{scene="plaza"}', values: 0x2 37.5x12}
      - {series: 'viewfuse_event_active{scene="plaza"}', values: 0x2 1x12}
      - {series: 'viewfuse_scene_quiet{scene="plaza"}', values: 0x4 1x10}
      - *info
    alert_rule_test:
      - {eval_time: 90s, alertname: ViewfuseAbnormalEvent, exp_alerts: *first}
      - {eval_time: 150s, alertname: ViewfuseAbnormalEvent, exp_alerts: []}

  - name: an event is not lost to a server whose clock is behind
    interval: 15s
    input_series:
      - {series: 'viewfuse_last_event_timestamp_seconds{scene="plaza"}', values: 0x14 37.5x5}
      - {series: 'viewfuse_events_total{scene="plaza"}', values: 0x14 1x5}
      - *info
    alert_rule_test:
      - {eval_time: 230s, alertname: ViewfuseAbnormalEvent, exp_alerts: *first}

  - name: an event that a crash kept from being scraped is an alert after the restart
    interval: 15s
    input_series:
      - {series: 'viewfuse_last_event_timestamp_seconds{scene="plaza"}', values: 0 0 stale _x12 37.5x5}
      - {series: 'viewfuse_recovered_event_timestamp_seconds{scene="plaza"}', values: _x15 220x5}
      - *info
    alert_rule_test:
      - {eval_time: 230s, alertname: ViewfuseAbnormalEvent, exp_alerts: *first}
      - {eval_time: 285s, alertname: ViewfuseAbnormalEvent, exp_alerts: []}

  - name: an event in a snoozed or disarmed scene is no alert
    interval: 15s
    input_series:
      - {series: 'viewfuse_last_event_timestamp_seconds{scene="plaza"}', values: 0x2 37.5x5}
      - {series: 'viewfuse_event_active{scene="plaza"}', values: 0x2 1x5}
      - {series: 'viewfuse_last_event_quiet{scene="plaza"}', values: 0x2 1x5}
      - *info
    alert_rule_test:
      - {eval_time: 45s, alertname: ViewfuseAbnormalEvent, exp_alerts: []}

  - name: a camera that stays down is an alert, even while its reason changes
    interval: 5s
    input_series:
      - {series: 'viewfuse_camera_up{scene="plaza",camera="north"}', values: 1 0x8 1x3}
      - {series: 'viewfuse_camera_up{scene="plaza",camera="south"}', values: 1 0x2 1x9}
      - {series: 'viewfuse_camera_fault{scene="plaza",camera="north",reason="stalled"}', values: _ 1 1 stale _ 1 stale}
      - {series: 'viewfuse_camera_fault{scene="plaza",camera="north",reason="login_refused"}', values: _x3 1 1 stale 1x3 stale}
    alert_rule_test:
      - {eval_time: 20s, alertname: ViewfuseCameraDown, exp_alerts: []}
      - eval_time: 25s
        alertname: ViewfuseCameraDown
        exp_alerts:
          - exp_labels: &north {service: viewfuse, severity: warning, scene: plaza, camera: north}
            exp_annotations: {reason: stalled, summary: Camera plaza/north is down (stalled). Restart the camera.}
      - eval_time: 40s
        alertname: ViewfuseCameraDown
        exp_alerts:
          - exp_labels: *north
            exp_annotations:
              reason: login_refused
              summary: Camera plaza/north is down (login_refused). Store the right password with `viewfuse camera password`.
      - {eval_time: 50s, alertname: ViewfuseCameraDown, exp_alerts: []}

  - name: a camera that keeps dropping out is an alert
    interval: 5s
    input_series:
      - {series: 'viewfuse_camera_up{scene="plaza",camera="north"}', values: 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1}
    alert_rule_test:
      - eval_time: 100s
        alertname: ViewfuseCameraDown
        exp_alerts:
          - exp_labels: *north
            exp_annotations:
              reason: unsteady
              summary: Camera plaza/north is down (unsteady). Check its power, network and address with `viewfuse probe`.

  - name: a blind scene is an alert with its cause, and a degraded one is not blind
    interval: 5s
    input_series:
      - {series: 'viewfuse_scene_state{scene="plaza",state="blind"}', values: 0 1x8}
      - {series: 'viewfuse_scene_state{scene="hall",state="blind"}', values: 0x9}
      - {series: 'viewfuse_scene_state{scene="hall",state="degraded"}', values: 1x9}
      - {series: 'viewfuse_coverage_loss{scene="plaza",camera="north",cause="model_lost"}', values: _ 1x8}
    alert_rule_test:
      - {eval_time: 20s, alertname: ViewfuseSceneBlind, exp_alerts: []}
      - eval_time: 25s
        alertname: ViewfuseSceneBlind
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: critical, scene: plaza, state: blind}
            exp_annotations:
              summary: No camera of plaza is being scored (model_lost), so no event can be raised there. Watch it by other means, and see why with `viewfuse status`.

  - name: low coverage is an alert, but not while learning, blind, or just after one outage
    interval: 10s
    input_series:
      - {series: 'viewfuse_coverage_ratio{scene="plaza",camera="north"}', values: 0.4x9}
      - {series: 'viewfuse_coverage_loss{scene="plaza",camera="north",cause="overloaded"}', values: 1x9}
      - {series: 'viewfuse_scene_state{scene="plaza",state="blind"}', values: 0 1 0 1 0 1 0 1 0 1}
      - {series: 'viewfuse_coverage_ratio{scene="plaza",camera="new"}', values: 0x9}
      - {series: 'viewfuse_coverage_loss{scene="plaza",camera="new",cause="learning"}', values: 1x9}
      - {series: 'viewfuse_coverage_ratio{scene="hall",camera="north"}', values: 0x9}
      - {series: 'viewfuse_scene_state{scene="hall",state="blind"}', values: 1x9}
      - {series: 'viewfuse_coverage_ratio{scene="yard",camera="north"}', values: 1 0.75x4 1x3}
    alert_rule_test:
      - {eval_time: 50s, alertname: ViewfuseSceneDegraded, exp_alerts: []}
      - eval_time: 80s
        alertname: ViewfuseSceneDegraded
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: warning, scene: plaza, camera: north}
            exp_annotations:
              summary: Only 40% of plaza/north is scored (overloaded), so events there may be missed. `viewfuse status` says what to do.

  - name: an event that is found late is an alert, though it is old
    interval: 15s
    input_series:
      - {series: 'viewfuse_late_event_timestamp_seconds{scene="plaza"}', values: _x12 37.5x3 stale}
      - *info
    alert_rule_test:
      - eval_time: 200s
        alertname: ViewfuseAbnormalEvent
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: critical, scene: plaza, raised: "37", found: late}
            exp_annotations:
              summary: Abnormal movement in plaza at 1970-01-01 00:00:37 +0000 UTC, found late, after an outage. Look at the event.
              link: http://console/scenes/plaza
      - {eval_time: 250s, alertname: ViewfuseAbnormalEvent, exp_alerts: []}

  - name: a lost model or a failing detector is an alert
    interval: 5s
    input_series:
      - {series: 'viewfuse_scene_fault{scene="plaza"}', values: 0 1x8}
      - {series: 'viewfuse_scene_fault{scene="hall"}', values: 0x9}
    alert_rule_test:
      - eval_time: 25s
        alertname: ViewfuseSceneFault
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: critical, scene: plaza}
            exp_annotations:
              summary: plaza has lost a model, or one of its detectors fails, is paused or cannot run. `viewfuse status` says which, and what to do.

  - name: a heartbeat that keeps failing is an alert
    interval: 15s
    input_series:
      - {series: 'viewfuse_heartbeat_up{instance="east:9470"}', values: 1 0x10}
    alert_rule_test:
      - {eval_time: 60s, alertname: ViewfuseHeartbeatFailing, exp_alerts: []}
      - eval_time: 150s
        alertname: ViewfuseHeartbeatFailing
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: warning, instance: "east:9470"}
            exp_annotations:
              summary: The server at east:9470 cannot call its heartbeat address. Its console and log say why.

  - name: one server of two that does not answer is an alert
    interval: 5s
    input_series:
      - {series: 'up{job="viewfuse",instance="east:9470"}', values: 1 0x8}
      - {series: 'up{job="viewfuse",instance="west:9470"}', values: 1x9}
    alert_rule_test:
      - {eval_time: 20s, alertname: ViewfuseServerDown, exp_alerts: []}
      - eval_time: 25s
        alertname: ViewfuseServerDown
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: critical, job: viewfuse, instance: "east:9470"}
            exp_annotations:
              summary: The fusion server at east:9470 does not answer, so its scenes are not watched. Read its log, and start it again.

  - name: so is a Prometheus that scrapes no server at all
    alert_rule_test:
      - eval_time: 25s
        alertname: ViewfuseServerDown
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: critical, job: viewfuse}
            exp_annotations:
              summary: The fusion server does not answer, so its scenes are not watched. Read its log, and start it again.

  - name: late scores and lost frames are alerts, and a few of either are not
    interval: 10s
    input_series:
      - {series: 'viewfuse_latency_seconds_count{instance="east:9470"}', values: 0+100x20}
      - {series: 'viewfuse_latency_seconds_bucket{instance="east:9470",le="1.0"}', values: 0+75x20}
      - {series: 'viewfuse_latency_seconds_count{instance="west:9470"}', values: 0+100x20}
      - {series: 'viewfuse_latency_seconds_bucket{instance="west:9470",le="1.0"}', values: 0+98x20}
      - {series: 'viewfuse_descriptors_total{scene="plaza",camera="north"}', values: 0+100x20}
      - {series: 'viewfuse_dropped_total{scene="plaza",camera="north",reason="stale"}', values: 0+10x20}
      - {series: 'viewfuse_edge_skipped_frames_total{scene="plaza",camera="north"}', values: 0+20x20}
      - {series: 'viewfuse_edge_unsent_total{scene="plaza",camera="north"}', values: 0x20}
      - {series: 'viewfuse_descriptors_total{scene="plaza",camera="south"}', values: 0+100x20}
      - {series: 'viewfuse_edge_skipped_frames_total{scene="plaza",camera="south"}', values: 0+2x20}
      - {series: 'viewfuse_edge_unsent_total{scene="plaza",camera="south"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 100s, alertname: ViewfuseFallingBehind, exp_alerts: []}
      - eval_time: 180s
        alertname: ViewfuseFallingBehind
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: warning, instance: "east:9470", symptom: late_scores}
            exp_annotations:
              summary: At east:9470, 25% of scores come over a second late. Give the server more CPU, or move scenes to another.
          - exp_labels: {service: viewfuse, severity: warning, scene: plaza, camera: north, symptom: lost_frames}
            exp_annotations:
              summary: plaza/north loses 3.0 frames a second to overload. Use its sub-stream, give its edge or the server more CPU, or check the link.

  - name: overdue learning, an overspent budget and a refused config are alerts
    interval: 30s
    input_series:
      - {series: 'viewfuse_learning_overdue{scene="plaza"}', values: 1x3}
      - {series: 'viewfuse_learning_overdue{scene="hall"}', values: 0x3}
      - {series: 'viewfuse_budget_overspent{scene="plaza"}', values: 0x3}
      - {series: 'viewfuse_budget_overspent{scene="hall"}', values: 1x3}
      - {series: 'viewfuse_config_error{instance="east:9470"}', values: 1x3}
    alert_rule_test:
      - eval_time: 60s
        alertname: ViewfuseLearningOverdue
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: warning, scene: plaza}
            exp_annotations:
              summary: A model for plaza is overdue. `viewfuse status` says what it waits for.
      - eval_time: 60s
        alertname: ViewfuseBudgetOverspent
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: warning, scene: hall}
            exp_annotations:
              summary: "hall raises far more events than its false-alarm budget. Review them in the console: mark the false ones, and mask what causes them."
      - eval_time: 60s
        alertname: ViewfuseConfigError
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: warning, instance: "east:9470"}
            exp_annotations:
              summary: The server at east:9470 has refused a change to its site folder. `viewfuse status` names the fault; mend it.

  - name: a fault in a part of the server is an alert, and the store has its own
    interval: 30s
    input_series:
      - {series: 'viewfuse_server_fault{instance="east:9470",part="logins"}', values: 0 1x5}
      - {series: 'viewfuse_server_fault{instance="east:9470",part="store"}', values: 1x6}
      - {series: 'viewfuse_server_fault{instance="east:9470",part="workers"}', values: 0x6}
    alert_rule_test:
      - {eval_time: 25s, alertname: ViewfuseServerFault, exp_alerts: []}
      - eval_time: 60s
        alertname: ViewfuseServerFault
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: critical, instance: "east:9470", part: logins}
            exp_annotations:
              summary: The server at east:9470 has a fault in its logins. `viewfuse status` names it.

  - name: a store that cannot write and an outbox that does not empty are alerts
    interval: 30s
    input_series:
      - {series: 'viewfuse_store_fault{instance="east:9470"}', values: 0 1x5}
      - {series: 'viewfuse_outbox_oldest_age_seconds{target="pager"}', values: 0+30x6}
    alert_rule_test:
      - {eval_time: 25s, alertname: ViewfuseStoreFault, exp_alerts: []}
      - eval_time: 40s
        alertname: ViewfuseStoreFault
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: critical, instance: "east:9470"}
            exp_annotations:
              summary: "The server at east:9470 cannot store events or evidence. Free space on its disk, or mend the disk, before restarting it: unwritten events wait in its memory."
      - {eval_time: 120s, alertname: ViewfuseNotificationsStuck, exp_alerts: []}
      - eval_time: 150s
        alertname: ViewfuseNotificationsStuck
        exp_alerts:
          - exp_labels: {service: viewfuse, severity: critical, target: pager}
            exp_annotations:
              summary: Notifications to pager have waited 2m 30s. Check that it is up, and that its address and secret are right.

  - name: a new edge that is still starting alerts only after two minutes
    interval: 1s
    input_series:
      - series: viewfuse_camera_up{scene="plaza",camera="a"}
        values: 0x130
      - series: viewfuse_camera_fault{scene="plaza",camera="a",reason="starting"}
        values: 1x130
      - series: viewfuse_scene_state{scene="plaza",state="blind"}
        values: 1x130
    alert_rule_test:
      - {eval_time: 110s, alertname: ViewfuseCameraDown, exp_alerts: []}
      - {eval_time: 110s, alertname: ViewfuseSceneBlind, exp_alerts: []}
    promql_expr_test:
      - expr: count(ALERTS{alertname=~"Viewfuse(CameraDown|SceneBlind)",alertstate="firing"})
        eval_time: 130s
        exp_samples: [{labels: "{}", value: 2}]
