//! How long pool queries take on large clusters in memory. Prints one JSON object for each size.

use std::{hint::black_box, time::Instant};

use tidewright_nomad::{Alloc, Blocked, Cluster, Constraint, Group, GroupId, Job, JobId, JobKind, Node, Resources};
use tidewright_pool::{Pool, fit::Planner, usage::usage};

/// Twenty allocations on each node, of jobs with fifty each, and a fifth as many blocked jobs as there are nodes.
fn cluster(nodes: u64, with_blocked: bool) -> Cluster {
    let (mut cluster, mut random) = (Cluster::default(), fastrand::Rng::with_seed(1));
    for n in 0..nodes {
        let (attributes, meta) =
            ([("kernel.name", "linux")].into_iter().collect(), [("rack", (n % 8).to_string())].into_iter().collect());
        let capacity = Resources { cpu: 16_000, memory: 32_000, disk: 100_000, slots: 1 << 32, ..Resources::default() };
        let node = Node {
            id: format!("{n:036}"),
            class: "work".into(),
            computed_class: (n % 8).to_string(),
            attributes,
            meta,
            capacity,
            create_index: n,
            ..Node::default()
        };
        cluster.put_node(Node { pool: "default".into(), ..node });
    }
    let (running, blocked) = (nodes * 20 / 50, if with_blocked { nodes / 5 } else { 0 });
    for n in 0..running + blocked {
        let id = JobId { namespace: "default".into(), id: format!("job{n}") };
        let ask = Resources {
            cpu: if n < running { random.u64(200..1000) } else { random.u64(9000..15_000) },
            memory: random.u64(256..2048),
            disk: 300,
            slots: 1,
            ..Resources::default()
        };
        let rules =
            [("${attr.kernel.name}", "=", "linux"), ("${meta.rack}", "regexp", "^[0-7]$"), ("", "distinct_hosts", "")];
        let constraints = rules[..1 + n as usize % 3]
            .iter()
            .map(|rule| Constraint { left: rule.0.into(), operator: rule.1.into(), right: rule.2.into() })
            .collect();
        let groups = vec![Group { name: "g".into(), count: 50, ask, constraints, ..Group::default() }];
        cluster.put_job(Job {
            id: id.id.clone(),
            namespace: "default".into(),
            datacenters: vec!["*".into()],
            groups,
            ..Job::default()
        });
        if n >= running {
            cluster.put_evaluation(Blocked {
                id: n.to_string(),
                job: id,
                groups: vec![("g".into(), 1)],
                ..Blocked::default()
            });
            continue;
        }
        let group = std::sync::Arc::new(GroupId { job: id, name: "g".into() });
        for a in n * 50..(n + 1) * 50 {
            let node = format!("{:036}", a % nodes).into();
            cluster.put_alloc(Alloc {
                id: a.to_string().into(),
                node,
                group: group.clone(),
                kind: Some(JobKind::Service),
                resources: ask,
                ..Alloc::default()
            });
        }
    }
    cluster
}

/// The median of 21 runs, in milliseconds.
fn median<T>(mut work: impl FnMut() -> T) -> f64 {
    let timed = |_| {
        let started = Instant::now();
        black_box(work());
        started.elapsed()
    };
    let mut times: Vec<_> = (0..21).map(timed).collect();
    times.sort();
    times[10].as_micros() as f64 / 1000.0
}

fn main() -> tidewright_sdk::Result<()> {
    let (pool, now) = (Pool::from_config(&[("node_class", "work")].into())?, jiff::Timestamp::now());
    for nodes in [500, 5000, 50_000] {
        let (busy, idle, mut planner) = (cluster(nodes, true), cluster(nodes, false), Planner::default());
        let figures = serde_json::json!({
            "case": format!("model:{nodes}"),
            "percentage_ms": median(|| usage(&pool, &busy)),
            "required_nodes_blocked_ms": median(|| planner.required_nodes(&pool, &busy, now)),
            "required_nodes_blocked": planner.required_nodes(&pool, &busy, now).0,
            "required_nodes_idle_ms": median(|| planner.required_nodes(&pool, &idle, now)),
            "required_nodes_idle": planner.required_nodes(&pool, &idle, now).0,
        });
        println!("{figures}");
    }
    Ok(())
}
