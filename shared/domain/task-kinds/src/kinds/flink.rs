//! The `flink` task kind.

use crate::{Form, KindDescriptor, check::check_engine_job, field::declare_fields, sql::Dialect};
use std::collections::BTreeMap;

pub(super) const DESCRIPTOR: KindDescriptor = KindDescriptor {
    one_of: &["app", "sql"],
    validate: |job| check_engine_job(job, Dialect::Flink),
    ..KindDescriptor::new("flink", Form::Fields(FIELDS), "A Flink job or Flink SQL.")
};

declare_fields! {
    optional {
        app: Option<String> = (Text, "The jar or Python file for `flink run`.");
        sql: Vec<String> = (Code, "Statements for Flink's SQL client.");
        init: Vec<String> = (Code, "Statements that set the SQL session up, before `sql`.");
        bind: BTreeMap<String, String> = (TextMap, "A value for each `:name` in `sql` and `init`.");
        args: Vec<String> = (Texts, "The application's arguments.");
        class: Option<String> = (Text, "The jar's main class.");
        target: Option<String> =
            (Text, "Such as `local`, `remote`, `yarn-application` or `kubernetes-application`.");
        jobmanager: Option<String> = (Text, "The cluster's REST address, as `host:port`.");
        name: Option<String> = (Text, "The job's name.");
        queue: Option<String> = (Text, "The YARN queue.");
        parallelism: Option<u64> = (Integer, "The job's default parallelism.");
        slots: Option<u64> = (Integer, "Slots in each task manager.");
        jobmanager_memory: Option<String> = (Text, "Memory for the job manager, such as `1g`.");
        taskmanager_memory: Option<String> = (Text, "Memory for each task manager, such as `2g`.");
        jars: Vec<String> = (Texts, "Jars, such as connectors, for a Python or SQL job.");
        py_files: Vec<String> = (Texts, "Files for the Python path.");
        conf: BTreeMap<String, String> = (TextMap, "Flink properties.");
        options: Vec<String> = (Texts, "More arguments for the submitting command, one a list item.");
    }
}
