//! Pools that need a move from several nodes. Left half done, it saves nothing, or is undone and begun again for ever.

use serde_json::{Value, json};

use super::{settle, wasteful};

fn group(cpu: u64, memory: u64, price: f64) -> Value {
    json!({ "cpu": cpu, "memory": memory, "price": price })
}

fn work(cpu: u64, memory: u64, count: u32) -> Value {
    json!({ "cpu": cpu, "memory": memory, "count": count })
}

/// The price at which it comes to rest.
async fn settled_price(groups: &[Value], work: &[Value]) -> f64 {
    fastrand::seed(1);
    let outcome = settle(&wasteful(&json!({ "groups": groups, "work": work }))).await.unwrap();
    assert_eq!(outcome["is_at_rest"], true, "{outcome}");
    assert_eq!(outcome["stranded"], 0, "{outcome}");
    outcome["price"].as_f64().unwrap()
}

#[tokio::test]
async fn scale_in_leaves_the_new_nodes_of_a_move_that_is_half_done() {
    let groups = [
        group(4800, 7360, 0.0707),
        group(9600, 29_440, 0.193),
        group(4800, 14_720, 0.1146),
        group(19_200, 29_440, 0.2555),
    ];
    let price = settled_price(&groups, &[work(4000, 7424, 3), work(700, 7424, 4)]).await;
    assert!(price < 0.51, "{price}");
}

#[tokio::test]
async fn a_large_and_a_small_node_become_two_of_a_middle_size_for_good() {
    let groups = [
        group(38_400, 58_880, 0.7329),
        group(4800, 3680, 0.0765),
        group(19_200, 58_880, 0.4375),
        group(19_200, 14_720, 0.2537),
        group(19_200, 29_440, 0.3104),
    ];
    let work = [
        work(800, 11_776, 1),
        work(5200, 5376, 1),
        work(5100, 6912, 1),
        work(3100, 4352, 1),
        work(5300, 7424, 1),
        work(2800, 9728, 1),
    ];
    let price = settled_price(&groups, &work).await;
    assert!(price < 0.63, "{price}");
}

#[tokio::test]
async fn the_node_with_most_services_goes_while_the_new_ones_are_empty() {
    let groups = [
        group(9600, 14_720, 0.1448),
        group(38_400, 117_760, 0.9894),
        group(19_200, 29_440, 0.238),
        group(19_200, 14_720, 0.3094),
        group(38_400, 117_760, 0.9191),
        group(19_200, 29_440, 0.2963),
        group(4800, 7360, 0.0893),
        group(19_200, 58_880, 0.3711),
    ];
    let work =
        [work(1200, 2304, 10), work(5200, 5376, 4), work(2400, 4096, 7), work(5900, 3072, 10), work(5800, 7424, 1)];
    let price = settled_price(&groups, &work).await;
    assert!(price < 2.0, "{price}");
}
