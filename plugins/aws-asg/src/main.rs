//! The `aws-asg` target: the AWS half of a node pool. `tidewright-pool` has the rest.

mod blueprint;
mod catalog;
mod connect;
mod errors;
mod group;
mod replies;
mod signed;
mod warnings;

use std::collections::BTreeMap;

use aws_config::retry::RetryConfig;
use aws_sdk_autoscaling::{
    Client, config,
    types::{Activity, AutoScalingGroup, Filter},
};
use catalog::Catalog;
use errors::explain;
use tidewright_pool::{
    Activities, Blueprint, Cloud, CloudError, Group, Offer, PoolTarget, Provider, Records, Survey, Vacancy,
};
use tidewright_sdk::{Config, Description, Key, KeyType, Result};

struct Aws {
    /// Retries with backoff and jitter.
    reads: Client,
    /// Never retries: a repeated terminate could shrink the group twice, and any late write could outlive its permit.
    writes: Client,
    catalog: Catalog,
}

impl Provider for Aws {
    const GROUP_KEY: &str = "aws_asg_name";
    const NAMES_KEY: Option<&str> = Some("aws_asg_names");
    const TAGS_KEY: Option<&str> = Some("aws_asg_tags");

    fn describe() -> Description {
        Description::new("aws-asg", env!("CARGO_PKG_VERSION"))
            .with_keys(connect::KEYS.map(|name| Key::plugin(name, KeyType::Text)))
    }

    async fn connect(config: &Config) -> Result<Self> {
        let shared = connect::load(config).await?;
        let client = config::Builder::from(&shared);
        let reads = Client::from_conf(client.clone().build());
        Ok(Self {
            writes: Client::from_conf(client.retry_config(RetryConfig::disabled()).build()),
            catalog: Catalog::new(&shared, reads.clone())?,
            reads,
        })
    }
}

impl Aws {
    async fn describe_groups(&self, names: &[String]) -> Result<Vec<AutoScalingGroup>, CloudError> {
        let call = self.reads.describe_auto_scaling_groups().set_auto_scaling_group_names(Some(names.into()));
        let pages = call.into_paginator().page_size(Self::GROUPS_A_CALL as i32).items().send();
        pages.try_collect().await.map_err(explain("DescribeAutoScalingGroups"))
    }

    async fn set_desired(&self, name: &str, desired: u32) -> Result<(), CloudError> {
        let call = self
            .writes
            .update_auto_scaling_group()
            .auto_scaling_group_name(name)
            .desired_capacity(desired.try_into().unwrap_or(i32::MAX));
        call.send().await.map(drop).map_err(explain("UpdateAutoScalingGroup"))
    }

    /// Only the first page: AWS lists those under way first, then six weeks of the rest, newest first.
    async fn recent_activities(&self, name: &str) -> Result<Vec<Activity>, CloudError> {
        let call = self.reads.describe_scaling_activities().auto_scaling_group_name(name).max_records(100);
        Ok(call.send().await.map_err(explain("DescribeScalingActivities"))?.activities.unwrap_or_default())
    }
}

impl Cloud for Aws {
    const INSTANCE_ATTRIBUTE: &str = "unique.platform.aws.instance-id";

    /// The most names that AWS takes, given `MaxRecords`.
    const GROUPS_A_CALL: usize = 100;

    const CAN_WITHDRAW: bool = true;

    async fn group(&self, name: &str) -> Result<Group, CloudError> {
        Ok(self.survey(name).await?.group)
    }

    async fn survey(&self, name: &str) -> Result<Survey, CloudError> {
        group::find(name, &self.describe_groups(&[name.into()]).await?)
    }

    async fn surveys(&self, names: &[String]) -> Vec<Result<Survey, CloudError>> {
        let found = self.describe_groups(names).await;
        names.iter().map(|name| group::find(name, found.as_ref().map_err(CloudError::clone)?)).collect()
    }

    async fn activities(&self, name: &str) -> Result<Activities, CloudError> {
        Ok(self.records(name).await?.activities)
    }

    async fn records(&self, name: &str) -> Result<Records, CloudError> {
        Ok(group::records(&self.recent_activities(name).await?))
    }

    async fn find_groups(&self, tags: &BTreeMap<String, String>) -> Result<Vec<String>, CloudError> {
        let filter =
            |(name, value): (&String, &String)| Filter::builder().name(format!("tag:{name}")).values(value).build();
        let call = self.reads.describe_auto_scaling_groups().set_filters(Some(tags.iter().map(filter).collect()));
        let pages = call.into_paginator().page_size(Self::GROUPS_A_CALL as i32).items().send();
        let found = pages.try_collect().await.map_err(explain("DescribeAutoScalingGroups"))?;
        // These groups' machines will be terminated, so the match is checked here too.
        let has_all =
            |group: &AutoScalingGroup| tags.iter().all(|(name, value)| group::tags(group).get(name) == Some(value));
        Ok(found.into_iter().filter(has_all).filter_map(|group| group.auto_scaling_group_name).collect())
    }

    async fn look_up(&self, blueprint: &Blueprint, wants_price: bool) -> Offer {
        self.catalog.look_up(blueprint, wants_price).await
    }

    async fn has_terminated(&self, name: &str, instance: &str) -> Result<bool, CloudError> {
        Ok(group::has_terminated(&self.recent_activities(name).await?, instance))
    }

    /// Only the newest refresh can be active.
    async fn rollout(&self, name: &str) -> Result<Option<String>, CloudError> {
        let call = self.reads.describe_instance_refreshes().auto_scaling_group_name(name).max_records(1);
        let reply = call.send().await.map_err(explain("DescribeInstanceRefreshes"))?;
        let mut statuses = reply.instance_refreshes().iter().filter_map(|refresh| Some(refresh.status()?.as_str()));
        let active = statuses.find(|status| {
            !matches!(*status, "Successful" | "Failed" | "Cancelled" | "RollbackFailed" | "RollbackSuccessful")
        });
        Ok(active.map(|status| format!("an instance refresh is {status}, which holds scale-in")))
    }

    async fn raise_desired(&self, name: &str, desired: u32) -> Result<(), CloudError> {
        self.set_desired(name, desired).await
    }

    async fn withdraw(&self, name: &str, desired: u32) -> Result<(), CloudError> {
        self.set_desired(name, desired).await
    }

    async fn terminate(&self, instance: &str, vacancy: Vacancy) -> Result<(), CloudError> {
        let call = self.writes.terminate_instance_in_auto_scaling_group().instance_id(instance);
        let call = call.should_decrement_desired_capacity(vacancy == Vacancy::Close);
        call.send().await.map(drop).map_err(explain("TerminateInstanceInAutoScalingGroup"))
    }
}

fn main() -> std::process::ExitCode {
    tidewright_sdk::target::serve::<PoolTarget<Aws>>()
}
