//! The SQS queue that EventBridge sends its notices to.

use std::time::Duration;

use aws_config::SdkConfig;
use jiff::Timestamp;
use serde_json::{Value, json};
use tidewright_pool::{CloudError, Message, Notice, Threat};
use tidewright_sdk::{Config, Error, Key, KeyType, Result, duration::between};

use crate::signed::Service;

const URL_KEY: &str = "aws_sqs_queue_url";
const REBALANCE_KEY: &str = "aws_drain_on_rebalance";
const SPOT_WARNING: Duration = Duration::from_secs(120);
/// A message that was not deleted comes again after this long, which is well within a spot warning.
const HIDDEN_SECONDS: u32 = 10;
const WAIT_SECONDS: u32 = 10;

pub struct Queue {
    sqs: Service,
    url: String,
    heeds_rebalancing: bool,
}

impl Queue {
    pub fn keys() -> [Key; 2] {
        [Key::plugin(URL_KEY, KeyType::Text), Key::plugin(REBALANCE_KEY, KeyType::Bool).default("false")]
    }

    /// None if there is none in the config.
    pub fn new(config: &Config, shared: &SdkConfig) -> Result<Option<Self>> {
        let Some(url) = config.text(URL_KEY) else { return Ok(None) };
        if tidewright_http::web_url(url).is_none() {
            return Err(Error::failed(format!("`{URL_KEY}` must be the queue's URL, which starts with https://")));
        }
        let heeds_rebalancing = config.flag(REBALANCE_KEY)?.unwrap_or(false);
        Ok(Some(Self { sqs: Service::sqs(shared)?, url: url.into(), heeds_rebalancing }))
    }

    pub async fn receive(&self) -> Result<Vec<Message>, CloudError> {
        let request = json!({
            "QueueUrl": self.url,
            "MaxNumberOfMessages": 10,
            "WaitTimeSeconds": WAIT_SECONDS,
            "VisibilityTimeout": HIDDEN_SECONDS,
            "MessageSystemAttributeNames": ["SentTimestamp"],
        });
        let reply = self.sqs.json("1.0", "AmazonSQS", "ReceiveMessage", &request).await?;
        let message = |message: &Value| {
            let sent = message["Attributes"]["SentTimestamp"].as_str().and_then(|millis| millis.parse().ok());
            let sent_at =
                sent.and_then(|millis| Timestamp::from_millisecond(millis).ok()).unwrap_or_else(Timestamp::now);
            let notices = notices_in(message["Body"].as_str().unwrap_or_default(), sent_at, self.heeds_rebalancing);
            Some(Message { receipt: message["ReceiptHandle"].as_str()?.into(), sent_at, notices })
        };
        Ok(reply["Messages"].as_array().into_iter().flatten().filter_map(message).collect())
    }

    pub async fn delete(&self, message: &Message) -> Result<(), CloudError> {
        let request = json!({ "QueueUrl": self.url, "ReceiptHandle": message.receipt });
        self.sqs.json("1.0", "AmazonSQS", "DeleteMessage", &request).await.map(drop)
    }
}

/// A hook's message has none, since the group itself shows which instances wait.
fn notices_in(body: &str, sent_at: Timestamp, heeds_rebalancing: bool) -> Vec<Notice> {
    let mut event: Value = serde_json::from_str(body).unwrap_or_default();
    // By way of SNS.
    if let Some(inner) = event["Message"].as_str() {
        event = serde_json::from_str(inner).unwrap_or_default();
    }
    let at = event["time"].as_str().and_then(|time| time.parse().ok()).unwrap_or(sent_at);
    let detail = &event["detail"];
    let has_stopped = matches!(detail["state"].as_str(), Some("stopping" | "stopped" | "shutting-down" | "terminated"));
    let is_maintenance = detail["service"] == "EC2"
        && detail["eventTypeCategory"] == "scheduledChange"
        && detail["statusCode"] != "closed";
    let mut instances = vec![&detail["instance-id"]];
    let threat = match (event["source"].as_str(), event["detail-type"].as_str()) {
        (Some("aws.ec2"), Some("EC2 Spot Instance Interruption Warning")) => Threat::Coming(Some(SPOT_WARNING)),
        (Some("aws.ec2"), Some("EC2 Instance Rebalance Recommendation")) if heeds_rebalancing => Threat::Coming(None),
        (Some("aws.ec2"), Some("EC2 Instance State-change Notification")) if has_stopped => Threat::Stopped,
        (Some("aws.health"), Some("AWS Health Event")) if is_maintenance => {
            instances = detail["affectedEntities"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|entity| &entity["entityValue"])
                .collect();
            let start = detail["startTime"].as_str().and_then(|time| jiff::fmt::rfc2822::parse(time).ok());
            Threat::Coming(start.map(|start| between(at, start.timestamp())))
        }
        _ => return Vec::new(),
    };
    instances.into_iter().filter_map(Value::as_str).map(|id| Notice { instance: id.into(), threat, at }).collect()
}

#[test]
fn only_what_threatens_an_instance_is_a_notice() {
    let read = |body: &str, rebalance| {
        let notices = notices_in(body, Timestamp::UNIX_EPOCH, rebalance);
        notices.into_iter().map(|notice| (notice.instance, notice.threat)).collect::<Vec<_>>()
    };
    let ec2 = |kind: &str, state: &str| {
        json!({ "source": "aws.ec2", "detail-type": kind, "detail": { "instance-id": "i-1", "state": state } })
            .to_string()
    };
    let spot = ec2("EC2 Spot Instance Interruption Warning", "");
    assert_eq!(read(&spot, false), [("i-1".into(), Threat::Coming(Some(SPOT_WARNING)))]);
    assert_eq!(read(&json!({ "Message": spot }).to_string(), false), read(&spot, false));
    let rebalance = ec2("EC2 Instance Rebalance Recommendation", "");
    assert_eq!([false, true].map(|heeds| read(&rebalance, heeds).len()), [0, 1]);
    let on = |state| read(&ec2("EC2 Instance State-change Notification", state), true).len();
    assert_eq!(["pending", "running", "stopping", "terminated"].map(on), [0, 0, 1, 1]);

    let entities = json!([{ "entityValue": "i-1" }, { "entityValue": 7 }, { "entityValue": "i-2" }]);
    let start = "Thu, 01 Jan 1970 01:00:00 GMT";
    let detail = json!({ "service": "EC2", "eventTypeCategory": "scheduledChange", "startTime": start, "affectedEntities": entities });
    let health = json!({ "source": "aws.health", "detail-type": "AWS Health Event", "detail": detail }).to_string();
    let in_an_hour = Threat::Coming(Some(Duration::from_secs(3600)));
    assert_eq!(read(&health, false), [("i-1".into(), in_an_hour), ("i-2".into(), in_an_hour)]);
    for other in ["", "[1", "[]", "7", r#"{"Event":"autoscaling:TEST_NOTIFICATION"}"#, &spot.replace("aws.ec2", "app")]
    {
        assert_eq!(read(other, true), [], "{other}");
    }
}
