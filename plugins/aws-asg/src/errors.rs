//! AWS's errors, sorted by whether the call may have taken effect.

use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use tidewright_pool::CloudError;
use tidewright_sdk::causes;

pub fn explain<E: ProvideErrorMetadata + std::error::Error + 'static>(
    action: &str,
) -> impl FnOnce(SdkError<E>) -> CloudError {
    move |error| match error.code() {
        Some(code) => by_code(action, code, error.message().unwrap_or_default()),
        None => CloudError::Unsure(format!("AWS {action}: {}", causes(&error))),
    }
}

fn by_code(action: &str, code: &str, message: &str) -> CloudError {
    let text = format!("AWS {action}: {code}: {message}");
    match code {
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" | "NotAuthorized" => {
            CloudError::Refused(format!("AWS denied the call; allow the IAM action autoscaling:{action} ({message})"))
        }
        "ValidationError" | "InvalidParameterValue" => CloudError::Refused(text),
        // A signature error quotes the request, with its session token.
        "SignatureDoesNotMatch" | "IncompleteSignature" | "InvalidClientTokenId" | "ExpiredToken" => {
            CloudError::Busy(format!("AWS {action}: {code}; check the credentials"))
        }
        "Throttling" | "RequestLimitExceeded" | "ScalingActivityInProgress" | "ResourceContention" => {
            CloudError::Busy(text)
        }
        _ => CloudError::Unsure(text),
    }
}

#[test]
fn only_a_known_code_proves_that_nothing_happened() {
    assert!(
        matches!(by_code("Act", "AccessDenied", ""), CloudError::Refused(text) if text.contains("autoscaling:Act"))
    );
    assert!(matches!(by_code("Act", "Throttling", ""), CloudError::Busy(_)));
    assert!(
        matches!(by_code("Act", "SignatureDoesNotMatch", "secret"), CloudError::Busy(text) if !text.contains("secret"))
    );
    assert!(matches!(by_code("Act", "InternalFailure", ""), CloudError::Unsure(_)));
}
