use super::*;

fn load(env: &[(&str, &str)], files: &[(&str, &str)]) -> (Config, Vec<Problem>) {
    let report = Report::default();
    let sources: Vec<_> = files.iter().map(|(name, text)| Source::new(*name, text, Dialect::Config)).collect();
    let env = |name: &str| env.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    (Config::merge(env, &sources, Layer::default(), &report), report.into_problems())
}

#[test]
fn later_layers_win_but_empty_values_undo_nothing() {
    let first = r#"
        log_json = true
        http { bind_port = "9000" }
        policy_eval { workers = { cluster = 3, horizontal = 4 } }
        high_availability { enabled = true }
        apm "p" {
          driver = "prometheus"
          args   = ["-a"]
          config = { address = "one", extra = 70.0 }
        }"#;
    let second = r#"{"log_json": false, "http": {"bind_port": 0}, "policy_eval": [{"workers": {"cluster": 0}}], "//": "a comment",
        "high_availability": {"enabled": false}, "nomad": {"namespace": [" b", "a", "b", ""]},
        "apm": {"p": {"driver": "prometheus", "config": {"address": "${two}", "nomad_region": "own"}}}}"#;
    let (config, problems) =
        load(&[("NOMAD_REGION", "eu"), ("NOMAD_NAMESPACE", "env")], &[("a.hcl", first), ("b.json", second)]);
    assert_eq!(problems, []);
    assert!(config.log.json && config.high_availability.is_none());
    assert_eq!((config.http.bind_port, config.workers.cluster, config.workers.horizontal), (9000, 0, 4));
    assert_eq!(config.nomad.namespaces, ["a", "b"]);
    let launch = config.launches().into_iter().find(|launch| launch.id.label == "p").unwrap();
    assert_eq!(launch.args, ["-a"]);
    let keys: Vec<_> = launch.config.iter().map(|(key, value)| format!("{key}={value}")).collect();
    assert_eq!(
        keys,
        [
            "address=${two}",
            "nomad_address=http://127.0.0.1:4646",
            "nomad_block-query-wait-time=5m",
            "nomad_namespace=*",
            "nomad_region=own"
        ]
    );
}

#[test]
fn a_plugin_can_refuse_the_agents_credentials() {
    let text = "apm \"p\" {\ndriver = \"p\"\nconfig = { nomad_config_inherit = false }\n}";
    let (config, _) = load(&[("NOMAD_TOKEN", "t")], &[("a.hcl", text)]);
    let with_token: Vec<_> = config
        .launches()
        .into_iter()
        .filter(|launch| launch.id.kind == PluginKind::Apm)
        .map(|launch| launch.config.contains_key("nomad_token"))
        .collect();
    assert_eq!(with_token, [true, false]);
}

#[test]
fn every_problem_is_reported_with_its_line_and_fix() {
    let text = "\u{feff}scan_interval = \"5s\"\r\nbind_port = 1\r\nhttp {\r\n  bind_prot = 1\r\n  bind_port = 70000\r\n}\r\nhttp {}\r\n\
                policy { default_cooldown = \"5\" }\r\napm \"a\" { address = \"x\" }\r\ntelemetry { circonus_api_app = \"x\" }\r\n";
    let lines: Vec<_> = load(&[], &[("a.hcl", text)]).1.iter().map(ToString::to_string).collect();
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn excerpts_never_show_a_value_that_may_be_secret() {
    for text in [
        "nomad { tokn = \"hunter2\" }",
        "nomad { token = hunter2 }",
        "nomad { token = \"hunter2\" x }",
        "nomad { regoin = \"hunter2 }",
    ] {
        let (_, problems) = load(&[], &[("a.hcl", text)]);
        let shown = problems[0].with_excerpt();
        assert!(shown.contains("a.hcl:1") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn the_reference_covers_every_setting() {
    let reference = include_str!("../../../docs/agent.md");
    for setting in SETTINGS {
        let key = setting.key.strip_prefix("circonus_").unwrap_or(setting.key);
        assert!(
            reference.contains(&format!("`{key}`")) && reference.contains(setting.env),
            "{} is not in docs/agent.md",
            setting.path()
        );
    }
}

#[test]
fn a_zero_that_means_the_default_is_warned_of() {
    let (config, problems) = load(&[], &[("a.hcl", "policy { default_cooldown = \"0s\" }")]);
    assert_eq!(config.policy.default_cooldown.as_secs(), 300);
    assert!(problems[0].to_string().starts_with("a.hcl:1: `default_cooldown` is zero, which means the default of 5m"));
}
