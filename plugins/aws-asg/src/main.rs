//! The `aws-asg` target: the AWS half of a node pool. `tidewright-pool` has the rest.

mod errors;
mod group;
mod warnings;

use std::time::Duration;

use aws_config::{
    BehaviorVersion, Region, imds::credentials::ImdsCredentialsProvider, meta::region::RegionProviderChain,
    retry::RetryConfig, sts::AssumeRoleProvider, timeout::TimeoutConfig,
};
use aws_sdk_autoscaling::{
    Client,
    config::{self, Credentials},
    types::{Activity, AutoScalingGroup},
};
use errors::explain;
use tidewright_pool::{Activities, Cloud, CloudError, Group, PoolTarget, Provider, Survey, Vacancy};
use tidewright_sdk::{Config, Description, Error, Key, KeyType, Result};

struct Aws {
    /// Retries with backoff and jitter.
    reads: Client,
    /// Never retries: a repeated terminate could shrink the group twice, and any late write could outlive its permit.
    writes: Client,
}

impl Provider for Aws {
    const GROUP_KEY: &str = "aws_asg_name";

    fn describe() -> Description {
        let keys = [
            "aws_region",
            "aws_access_key_id",
            "aws_secret_access_key",
            "aws_session_token",
            "aws_credential_provider",
            "aws_assume_role_arn",
        ];
        Description::new("aws-asg", env!("CARGO_PKG_VERSION"))
            .with_keys(keys.map(|name| Key::plugin(name, KeyType::Text)))
    }

    async fn connect(config: &Config) -> Result<Self> {
        let region = RegionProviderChain::first_try(config.text("aws_region").map(|name| Region::new(name.to_owned())));
        let timeouts = TimeoutConfig::builder()
            .operation_attempt_timeout(Duration::from_secs(8))
            .operation_timeout(Duration::from_secs(12));
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(region.or_default_provider().or_else("us-east-1"))
            .timeout_config(timeouts.build());
        match (
            config.text("aws_access_key_id").zip(config.text("aws_secret_access_key")),
            config.text("aws_credential_provider"),
        ) {
            (Some((id, secret)), _) => {
                loader = loader.credentials_provider(Credentials::new(
                    id,
                    secret,
                    config.text("aws_session_token").map(Into::into),
                    None,
                    "config",
                ));
            }
            (None, Some("ec2_role")) => {
                loader = loader.credentials_provider(ImdsCredentialsProvider::builder().build())
            }
            (None, Some(other)) => {
                return Err(Error::failed(format!(
                    "`aws_credential_provider` is {other:?}; write \"ec2_role\" or remove it"
                )));
            }
            (None, None) => {}
        }
        let shared = loader.load().await;
        let mut client = config::Builder::from(&shared);
        if let Some(role) = config.text("aws_assume_role_arn") {
            client = client.credentials_provider(
                AssumeRoleProvider::builder(role).session_name("tidewright").configure(&shared).build().await,
            );
        }
        Ok(Self {
            reads: Client::from_conf(client.clone().build()),
            writes: Client::from_conf(client.retry_config(RetryConfig::disabled()).build()),
        })
    }
}

impl Aws {
    async fn describe_groups(&self, names: &[String]) -> Result<Vec<AutoScalingGroup>, CloudError> {
        let call = self.reads.describe_auto_scaling_groups().set_auto_scaling_group_names(Some(names.into()));
        let pages = call.into_paginator().page_size(Self::GROUPS_A_CALL as i32).items().send();
        pages.try_collect().await.map_err(explain("DescribeAutoScalingGroups"))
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
        Ok(group::activities(&self.recent_activities(name).await?))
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
        let call = self
            .writes
            .update_auto_scaling_group()
            .auto_scaling_group_name(name)
            .desired_capacity(desired.try_into().unwrap_or(i32::MAX));
        call.send().await.map(drop).map_err(explain("UpdateAutoScalingGroup"))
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
