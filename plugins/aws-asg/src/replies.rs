//! What is needed from the replies of EC2 and of the price list.

use std::collections::BTreeSet;

use roxmltree::{Document, Node};
use serde_json::Value;
use tidewright_pool::MachineType;

/// For a type whose clock speed AWS does not state.
const SLOWEST_GHZ: f64 = 2.0;

/// One version of a launch template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    pub version: String,
    pub machine_type: Option<String>,
    pub is_spot: bool,
}

fn at<'a>(node: Node<'a, 'a>, path: &[&str]) -> Option<Node<'a, 'a>> {
    path.iter().try_fold(node, |node, name| node.children().find(|child| child.has_tag_name(*name)))
}

fn text_at<'a>(node: Node<'a, 'a>, path: &[&str]) -> Option<&'a str> {
    at(node, path)?.text().map(str::trim)
}

fn items_at<'a>(node: Node<'a, 'a>, path: &[&str]) -> impl Iterator<Item = Node<'a, 'a>> + use<'a> {
    at(node, path).into_iter().flat_map(|list| list.children()).filter(|child| child.has_tag_name("item"))
}

pub fn launch(xml: &str) -> Option<Launch> {
    let document = Document::parse(xml).ok()?;
    let version = items_at(document.root_element(), &["launchTemplateVersionSet"]).next()?;
    Some(Launch {
        version: text_at(version, &["versionNumber"])?.into(),
        machine_type: text_at(version, &["launchTemplateData", "instanceType"]).map(Into::into),
        is_spot: text_at(version, &["launchTemplateData", "instanceMarketOptions", "marketType"]) == Some("spot"),
    })
}

pub fn machine_types(xml: &str) -> Option<Vec<MachineType>> {
    let document = Document::parse(xml).ok()?;
    items_at(document.root_element(), &["instanceTypeSet"]).map(machine_type).collect()
}

fn machine_type(item: Node) -> Option<MachineType> {
    let mut machine = MachineType::default();
    machine.name = text_at(item, &["instanceType"])?.into();
    machine.cores = text_at(item, &["vCpuInfo", "defaultVCpus"])?.parse().ok()?;
    machine.memory_mb = text_at(item, &["memoryInfo", "sizeInMiB"])?.parse().ok()?;
    let ghz = text_at(item, &["processorInfo", "sustainedClockSpeedInGhz"]).and_then(|ghz| ghz.parse().ok());
    machine.mhz = machine.cores * (ghz.unwrap_or(SLOWEST_GHZ) * 1000.0).round() as u64;
    for gpu in items_at(item, &["gpuInfo", "gpus"]) {
        let name = format!("{}/gpu/{}", text_at(gpu, &["manufacturer"])?.to_lowercase(), text_at(gpu, &["name"])?);
        // A fraction of a GPU has the count 0.
        machine.devices.insert(name, text_at(gpu, &["count"])?.parse::<u64>().ok()?.max(1));
    }
    let mut architectures = items_at(item, &["processorInfo", "supportedArchitectures"]).filter_map(|item| item.text());
    let is_arm = architectures.any(|name| name.starts_with("arm64"));
    machine.attributes.insert("cpu.arch".into(), if is_arm { "arm64" } else { "amd64" }.into());
    machine.attributes.insert("cpu.numcores".into(), machine.cores.to_string());
    machine.attributes.insert("platform.aws.instance-type".into(), machine.name.clone());
    Some(machine)
}

/// The highest for Linux among the zones, since AWS chooses the zone.
pub fn spot_price(xml: &str, zones: &BTreeSet<String>) -> Option<f64> {
    let document = Document::parse(xml).ok()?;
    let applies = |item: &Node| {
        text_at(*item, &["productDescription"]).is_some_and(|product| product.starts_with("Linux/UNIX"))
            && text_at(*item, &["availabilityZone"]).is_some_and(|zone| zones.is_empty() || zones.contains(zone))
    };
    let items = items_at(document.root_element(), &["spotPriceHistorySet"]).filter(applies);
    items.filter_map(|item| text_at(item, &["spotPrice"])?.parse().ok()).reduce(f64::max)
}

/// Each product in the list is JSON inside a string.
pub fn on_demand_price(reply: &Value) -> Option<f64> {
    fn values(object: &Value) -> impl Iterator<Item = &Value> {
        object.as_object().into_iter().flat_map(|object| object.values())
    }
    let products = reply["PriceList"].as_array()?.iter().filter_map(|text| serde_json::from_str(text.as_str()?).ok());
    let products: Vec<Value> = products.collect();
    let terms = products.iter().flat_map(|product| values(&product["terms"]["OnDemand"]));
    let prices =
        terms.flat_map(|term| values(&term["priceDimensions"])).flat_map(|price| values(&price["pricePerUnit"]));
    prices.filter_map(|price| price.as_str()?.parse().ok()).filter(|price| *price > 0.0).reduce(f64::min)
}

#[test]
fn the_spot_price_is_the_highest_for_linux_in_the_groups_zones() {
    let item = |(zone, product, price)| {
        format!(
            "<item><availabilityZone>{zone}</availabilityZone><productDescription>{product}</productDescription>\
             <spotPrice>{price}</spotPrice></item>"
        )
    };
    let items = [("a", "Linux/UNIX", 0.01), ("b", "Linux/UNIX", 0.02), ("b", "Windows", 0.5), ("c", "Linux/UNIX", 0.9)];
    let xml =
        format!(r#"<R xmlns="urn:ec2"><spotPriceHistorySet>{}</spotPriceHistorySet></R>"#, items.map(item).concat());
    assert_eq!(spot_price(&xml, &["a".into(), "b".into()].into()), Some(0.02));
    assert_eq!(spot_price(&xml, &["d".into()].into()), None);
}
