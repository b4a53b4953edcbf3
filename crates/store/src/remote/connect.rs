//! Sets up each service from the variables and files that its own tools read.

use opendal::{Operator, services};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, SharedConfig};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{Context, OsEnv, ProvideCredential, ProvideCredentialChain};
use reqsign_file_read_tokio::TokioFileRead;

use super::address::{Service, decoded};
use super::{Bucket, transport};
use crate::error::Cause;

const PROFILE_KEYS: [&str; 8] = [
    "aws_access_key_id",
    "credential_process",
    "role_arn",
    "sso_session",
    "sso_start_url",
    "login_session",
    "region",
    "endpoint_url",
];

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// Calls a builder's method for each setting that has a value.
macro_rules! with {
    ($builder:expr $(, $method:ident: $value:expr)* $(,)?) => {{
        let mut builder = $builder;
        $(if let Some(value) = $value {
            builder = builder.$method(&value);
        })*
        builder
    }};
}

pub(super) async fn operator(bucket: &Bucket, anonymous: bool) -> Result<Operator, Cause> {
    macro_rules! signed {
        ($builder:expr) => {
            Operator::new(if anonymous { $builder.skip_signature() } else { $builder })
        };
    }
    let (address, name) = (&bucket.address, &*bucket.address.name);
    let endpoint = |variables| bucket.volume.endpoint.clone().or_else(|| variable(variables));
    let operator = match address.service {
        Service::S3 => {
            let builder = s3(bucket).await?;
            signed!(builder)
        }
        Service::Gcs => {
            let mut builder = services::Gcs::default().bucket(name);
            // As in Google's own clients, an emulator is never sent credentials.
            if variable(&["STORAGE_EMULATOR_HOST"]).is_some() {
                builder = builder.skip_signature();
            }
            signed!(with!(builder, endpoint: endpoint(&["STORAGE_EMULATOR_HOST"])))
        }
        Service::Azure => {
            let builder = azure(bucket.volume.endpoint.clone())?;
            signed!(builder.container(name))
        }
        Service::Oss => {
            let endpoint = endpoint(&["OSS_ENDPOINT"]).ok_or_else(|| {
                Cause::invalid("set OSS_ENDPOINT to the endpoint of the bucket's region")
            })?;
            // A bucket's name cannot be put in front of an IP address.
            let host = endpoint.rsplit('/').next().unwrap_or_default();
            let is_numeric = host.starts_with(|it: char| it.is_ascii_digit());
            signed!(with!(
                services::Oss::default().bucket(name).endpoint(&endpoint),
                addressing_style: is_numeric.then(|| "path".to_string()),
                access_key_id: variable(&["OSS_ACCESS_KEY_ID"]),
                access_key_secret: variable(&["OSS_ACCESS_KEY_SECRET"]),
                security_token: variable(&["OSS_SESSION_TOKEN"]),
            ))
        }
        Service::WebHdfs => Operator::new(with!(
            services::Webhdfs::default().endpoint(&endpoint(&[]).unwrap_or(name.into())),
            user_name: address.user.clone().or_else(|| variable(&["HADOOP_USER_NAME"])),
            delegation: variable(&["WEBHDFS_DELEGATION_TOKEN"]),
        )),
        Service::HuggingFace => {
            let (repository, revision) = name.split_once('@').unwrap_or((name, "main"));
            let (kind, id) = match repository.split_once('/') {
                Some((kind @ ("datasets" | "spaces"), id)) => (kind, id),
                _ => ("models", repository),
            };
            // Plain downloads pass through our retries and time-outs; Xet's would not.
            let builder = services::Hf::default().download_mode("http").repo_type(kind);
            let builder = builder.repo_id(id).revision(&decoded(revision));
            Operator::new(with!(builder, endpoint: endpoint(&[])))
        }
        Service::Http => {
            let login = address.user.as_deref().map(|it| it.split_once(':').unwrap_or((it, "")));
            Operator::new(with!(
                services::Http::default().endpoint(&format!("{}://{name}", address.scheme)),
                username: login.map(|it| it.0.to_string()),
                password: login.map(|it| it.1.to_string()),
            ))
        }
    };
    operator.map_err(|error| Cause::invalid(error.message()))
}

async fn s3(bucket: &Bucket) -> Result<services::S3, Cause> {
    let (volume, name) = (&bucket.volume, &bucket.address.name);
    let context = Context::new().with_file_read(TokioFileRead).with_env(OsEnv);
    let profile = with!(SharedConfig::new(), with_profile: volume.profile.clone());
    let profile = profile.load(&context).await;
    let profile =
        profile.map_err(|_| Cause::invalid("the AWS configuration files are malformed"))?;
    // A mistyped profile must not fall back on whatever role the machine has.
    if profile.name() != "default" && PROFILE_KEYS.iter().all(|key| profile.get(key).is_none()) {
        return Err(Cause::invalid(format!(
            "the AWS profile {:?} is missing or empty",
            profile.name()
        )));
    }
    let endpoint = (volume.endpoint.clone().or_else(|| variable(&["AWS_ENDPOINT_URL_S3"])))
        .or(profile.endpoint_url().filter(|it| !it.is_empty()).map(String::from));
    // On AWS the bucket knows best: one in another region than the user's answers with a redirect.
    let region = match (&volume.region, &endpoint) {
        (None, None)
            if !profile
                .region()
                .is_some_and(|it| it.starts_with("cn-") || it.contains("-gov-")) =>
        {
            aws_region(name).await
        }
        _ => volume.region.clone(),
    };
    let region = region.as_deref().or(profile.region()).unwrap_or("us-east-1");
    let mut credentials = DefaultCredentialProvider::builder();
    if let Some(profile) = &volume.profile {
        credentials = credentials.no_env().with_profile(profile);
    }
    let chain = ProvideCredentialChain::new().push(WithCommands(credentials.build()));
    let builder = services::S3::default().bucket(name).region(region);
    Ok(with!(builder.credential_provider_chain(chain), endpoint: endpoint))
}

async fn aws_region(bucket: &str) -> Option<String> {
    let request = transport::client().head(format!("https://s3.amazonaws.com/{bucket}"));
    let reply = request.timeout(std::time::Duration::from_secs(5)).send().await.ok()?;
    reply.headers().get("x-amz-bucket-region")?.to_str().ok().map(String::from)
}

/// Lets a profile's `credential_process` run, which OpenDAL's own context does not.
#[derive(Debug)]
struct WithCommands(DefaultCredentialProvider);

impl ProvideCredential for WithCommands {
    type Credential = Credential;

    async fn provide_credential(
        &self,
        context: &Context,
    ) -> reqsign_core::Result<Option<Credential>> {
        self.0.provide_credential(&context.clone().with_command_execute(TokioCommandExecute)).await
    }
}

fn azure(endpoint: Option<String>) -> Result<services::Azblob, Cause> {
    if let Some(text) = variable(&["AZURE_STORAGE_CONNECTION_STRING"]) {
        let builder = services::Azblob::from_connection_string(&text);
        let malformed = |_| Cause::invalid("AZURE_STORAGE_CONNECTION_STRING is malformed");
        return Ok(with!(builder.map_err(malformed)?, endpoint: endpoint));
    }
    let account = variable(&["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"]);
    let usual = account.as_ref().map(|account| format!("https://{account}.blob.core.windows.net"));
    let endpoint = endpoint.or(usual).ok_or_else(|| {
        Cause::invalid("set AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCOUNT_NAME")
    })?;
    Ok(with!(
        services::Azblob::default().endpoint(&endpoint),
        account_name: account,
        account_key: variable(&["AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"]),
        sas_token: variable(&["AZURE_STORAGE_SAS_TOKEN"]),
    ))
}
