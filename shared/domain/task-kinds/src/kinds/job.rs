//! The `job` task kind.

use crate::{Form, KindDescriptor, Polling, field::declare_fields};

const DOC: &str = "A job in another system, which scripts start, check and cancel.";
pub(super) const DESCRIPTOR: KindDescriptor =
    KindDescriptor { polling: Polling::ExternalJob, ..KindDescriptor::new("job", Form::Fields(FIELDS), DOC) };

declare_fields! {
    required {
        start: String = (Script, "Starts the job. It may be repeated, with the same `$SPYHOP_IDEMPOTENCY_TOKEN`.");
        check: String = (Script, "Exits with status 0 if the job succeeded, and 75 while it is running.");
    }
    optional {
        cancel: Option<String> = (Script, "Cancels the job after a stop or a timeout. It may be repeated.");
    }
}
