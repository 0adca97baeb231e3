use proptest::{prelude::*, test_runner::RngSeed};

use super::{catalog::Catalog, *};
use crate::{
    config::{Layer, table::SETTINGS},
    syntax::{Dialect, Report, Source},
};

const HCL: &str = r#"
scaling "pool" {
  enabled = true
  min     = 1
  max     = 5
  policy {
    cooldown = "2m"
    schedule {
      start    = "0 7 * * 1-5"
      duration = "11h"
      timezone = "Europe/Berlin"
    }
    scale_in_limit {
      count  = 1
      period = "10m"
    }
    check "cpu" {
      query = "percentage-allocated_cpu"
      strategy "target-value" { target = 70 }
    }
    target "aws-asg" {
      aws_asg_name = "work"
      node_class   = "a b,c"
      dry-run      = true
    }
  }
}
"#;

const BODY: &str = r#"{"cooldown": "2m", "schedule": [{"start": "0 7 * * 1-5", "duration": "11h", "timezone": "Europe/Berlin"}],
  "scale_in_limit": [{"count": 1.0, "period": "10m"}],
  "check": [{"cpu": [{"query": "percentage-allocated_cpu", "strategy": [{"target-value": [{"target": 70.0}]}]}]}],
  "target": [{"aws-asg": [{"aws_asg_name": "work", "node_class": "a b,c", "dry-run": "True"}]}]}"#;

fn config(flags: Layer) -> Config {
    let text = "target \"aws-asg\" { driver = \"aws-asg\" }\napm \"prom\" { driver = \"prometheus\" }";
    Config::merge(|_| None, &[Source::new("c.hcl", text, Dialect::Config)], flags, &Report::default())
}

fn profiles() -> Profiles {
    let prometheus =
        (PluginId::new(crate::plugin::PluginKind::Apm, "prom"), crate::plugin::Profile::assumed("prometheus").into());
    Profiles([prometheus].into())
}

fn read(name: &str, text: &str) -> (Vec<Spec>, Vec<String>) {
    let file = files::read(
        &Source::new(name, text, Dialect::PolicyFile),
        Context::new(&config(Layer::default()), &profiles()),
    );
    let lines = file.problems.iter().map(|problem| format!("{:?} {problem}", problem.severity));
    file.problems.iter().for_each(|problem| assert!(problem.with_excerpt().contains(name)));
    (file.readings.iter().filter_map(Reading::spec).cloned().collect(), lines.collect())
}

fn read_job(policy: &str) -> (Option<Spec>, Vec<crate::syntax::Problem>) {
    read_job_with(policy, Layer::default())
}

fn trusting_jobs() -> Layer {
    let mut flags = Layer::default();
    flags.set(SETTINGS.iter().find(|setting| setting.key == "trust_jobs").unwrap(), &["true".into()]).unwrap();
    flags
}

fn read_job_with(policy: &str, flags: Layer) -> (Option<Spec>, Vec<crate::syntax::Problem>) {
    let text = format!(
        r#"{{"Type": "horizontal", "Min": 1, "Max": 5, "Target": {{"Namespace": "n", "Job": "a/b", "Group": "g"}}, "Policy": {policy}}}"#
    );
    jobs::read("id", "n/a/b/g", &Source::new("n/a/b/g", &text, Dialect::Job), Context::new(&config(flags), &profiles()))
}

#[test]
fn a_jobs_policy_scales_only_that_job() {
    let with_target = |keys: &str| {
        let check = r#"{"one": [{"strategy": [{"fixed-value": [{"value": 1}]}]}]}"#;
        format!(r#"{{"check": [{check}], "target": [{{"nomad-target": [{{{keys}}}]}}]}}"#)
    };
    for own in [r#""Job": "a/b", "Namespace": "n""#, r#""Group": "sibling""#] {
        assert!(read_job(&with_target(own)).0.is_some(), "{own}");
    }
    for stray in [with_target(r#""Job": "other""#), with_target(r#""Namespace": "other""#), BODY.into()] {
        let (spec, problems) = read_job(&stray);
        assert!(spec.is_none() && problems[0].message.contains("may scale only that job"), "{stray}");
        assert!(read_job_with(&stray, trusting_jobs()).0.is_some(), "{stray}");
    }
}

#[test]
fn a_policy_reads_the_same_however_it_is_written() {
    let (specs, problems) = read("p.hcl", HCL);
    let Spec { policy, target, .. } = &specs[0];
    assert_eq!(
        (problems.len(), target.as_str(), policy.dry_run, policy.cooldown_on_scale_up.as_secs()),
        (0, "aws-asg/work", true, 120)
    );
    assert_eq!(policy.checks[0].query, "node_percentage-allocated_cpu/node_class=a+b%2Cc");
    // Stored history and cooldowns go by this.
    assert_eq!(policy.id, "49126d8d-46d1-fcd0-414f-348314d003af");

    let quoted = HCL.replace("= true", "= \"true\"").replace("= 5", "= \"5\"").replace("= 70", "= \"70\"");
    assert_eq!(read("elsewhere/p.hcl", &format!("\u{feff}{}", quoted.replace('\n', "\r\n"))).0, specs);
    let json = read(
        "p.json",
        &format!(r#"{{"scaling": {{"pool": {{"enabled": true, "min": 1, "max": 5, "policy": {BODY}}}}}}}"#),
    )
    .0;
    assert_eq!(Policy { id: policy.id.clone(), ..json[0].policy.clone() }, *policy);
    let job = read_job_with(BODY, trusting_jobs()).0.unwrap().policy;
    assert_eq!(
        (&job.damping, &job.schedule, &job.checks[0].strategy),
        (&policy.damping, &policy.schedule, &policy.checks[0].strategy)
    );
}

#[test]
fn a_jobs_policy_needs_no_target_and_survives_unknown_keys() {
    let (spec, problems) = read_job(
        r#"{"colldown": "1m", "check": [{"c": [{"query": "avg_cpu", "strategy": [{"target-value": [{"target": 1e6, "l": ["a", 1]}]}]}]}]}"#,
    );
    let Spec { policy, target, .. } = spec.unwrap();
    assert_eq!(
        (target.as_str(), policy.checks[0].query.as_str()),
        ("nomad-target/n/a/b/g", "taskgroup_avg_cpu/g/a/b@n")
    );
    assert_eq!(policy.checks[0].strategy.keys.values().collect::<Vec<_>>(), ["[a 1]", "1000000"]);
    assert_eq!(
        problems.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["n/a/b/g: unknown key `colldown`; did you mean `cooldown`?"]
    );
    assert_eq!(read_job("null"), (None, vec![]));
}

#[test]
fn each_mistake_gets_its_line_and_its_fix() {
    let strategy = "strategy \"target-value\" { target = 70 }";
    let edits = [
        ("  enabled = true\n", String::new()),
        ("min     = 1", "min = 6".into()),
        ("min     = 1", "min = 0".into()),
        ("\"2m\"", "\"0s\"".into()),
        ("  max     = 5\n", "  cooldown = \"1m\"\n".into()),
        ("\"2m\"", "\"2d\"".into()),
        ("cooldown", "coolddown".into()),
        ("\"0 7 * * 1-5\"", "\"0 7 * *\"".into()),
        ("Europe/Berlin", "Berlin".into()),
        ("count  = 1", "count = 1 % 0".into()),
        ("target \"aws-asg\"", "target \"aws_asg\"".into()),
        ("dry-run ", "dry_run ".into()),
        ("dry-run      = true", "dry-run = \"yes\"".into()),
        ("      node_class   = \"a b,c\"\n", String::new()),
        (
            "query = \"percentage-allocated_cpu\"",
            "source = \"prom\"\nquery = \"label_replace(up, \\\"a\\\", \\\"${1}\\\")\"".into(),
        ),
        ("query = \"percentage-allocated_cpu\"", String::new()),
        (strategy, String::new()),
        (strategy, "strategy = { name = \"target-value\" }".into()),
        (
            "    target \"aws-asg\"",
            "check \"cpu\" {\nstrategy \"fixed-value\" { value = 1 }\n}\ntarget \"aws-asg\"".into(),
        ),
        ("scaling \"pool\" {", "scaling {".into()),
        ("  policy {", "  policy {{".into()),
    ];
    let outcomes = edits.map(|(from, to)| {
        let (specs, problems) = read("p.hcl", &HCL.replacen(from, &to, 1));
        format!("{} {}", if specs.is_empty() { "off " } else { "runs" }, problems.join("\n     "))
    });
    insta::assert_snapshot!(outcomes.join("\n"));
}

#[test]
fn only_a_pool_that_can_come_back_goes_to_zero() {
    let min = |query| {
        read("p.hcl", &HCL.replace("min     = 1", "").replace("percentage-allocated_cpu", query)).0[0]
            .policy
            .bounds
            .min()
    };
    assert_eq!(["percentage-allocated_cpu", "percentage-demanded_cpu", "required_nodes"].map(min), [1, 0, 0]);
}

#[test]
fn a_broken_file_keeps_its_last_good_version_and_harms_no_other() {
    let dir = tempfile::tempdir().unwrap();
    let mut flags = Layer::default();
    let mut catalog = Catalog::default();
    flags
        .set(
            SETTINGS.iter().find(|setting| setting.path() == "policy.dir").unwrap(),
            &[dir.path().display().to_string()],
        )
        .unwrap();
    let config = config(flags);
    let mut maxes_after = |text: String| {
        std::fs::write(dir.path().join("p.hcl"), text).unwrap();
        catalog.read_files(Context::new(&config, &profiles()));
        catalog
            .specs()
            .iter()
            .map(|spec| format!("{} {}", spec.policy.name, spec.policy.bounds.max()))
            .collect::<Vec<_>>()
    };
    let policy = |name: &str, max: &str| HCL.replace("pool", name).replace("= 5", &format!("= {max}"));
    assert_eq!(maxes_after(policy("a", "2") + &policy("b", "0")), ["a 2"]);
    assert_eq!(maxes_after(policy("a", "0") + &policy("b", "3")), ["b 3", "a 2"]);
    assert_eq!(maxes_after("scaling {".into()), ["b 3", "a 2"]);
    assert_eq!(maxes_after(policy("a", "4")), ["a 4"]);
    assert_eq!(maxes_after(policy("a", "4").replace("enabled = true", "enabled = false")), [""; 0]);
}

fn mangled(text: &str, edits: &[(prop::sample::Index, usize, String)]) -> String {
    edits.iter().fold(text.into(), |mut text, (at, length, with)| {
        let start = text.floor_char_boundary(at.index(text.len().max(1)));
        text.replace_range(start..text.floor_char_boundary(start + length), with);
        text
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
    /// `PROPTEST_CASES` makes it a longer fuzzing run.
    #[test]
    fn a_mangled_policy_runs_or_says_why_not(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..8usize, r#"[{}\[\]"=$%#\\\n,:.*/é-]{0,3}|null|[0-9]{1,25}|1e999|\$\{1\}|<<E\n|\PC{0,3}"#), 1..4)
    ) {
        let (specs, problems) = read("p.hcl", &mangled(HCL, &edits));
        prop_assert!(!specs.is_empty() || !problems.is_empty());
        for spec in specs {
            let now = "2026-03-29T01:30:00Z".parse().unwrap();
            prop_assert!(spec.policy.is_on_schedule(now) || spec.policy.schedule.unwrap().next_start(now).is_none_or(|next| next > now));
        }
        let (spec, problems) = read_job(&mangled(BODY, &edits));
        prop_assert!(spec.is_some() || !problems.is_empty());
    }
}
