//! The `spark` task kind.

use crate::{Form, KindDescriptor, check::check_engine_job, field::declare_fields, sql::Dialect};
use std::collections::BTreeMap;

pub(super) const DESCRIPTOR: KindDescriptor = KindDescriptor {
    one_of: &["app", "sql"],
    validate: |job| check_engine_job(job, Dialect::Spark),
    ..KindDescriptor::new("spark", Form::Fields(FIELDS), "A Spark application or Spark SQL.")
};

declare_fields! {
    optional {
        app: Option<String> = (Text, "The jar, Python or R file for `spark-submit`.");
        sql: Vec<String> = (Code, "Statements for `spark-sql`.");
        bind: BTreeMap<String, String> = (TextMap, "A value for each `:name` in `sql`.");
        args: Vec<String> = (Texts, "The application's arguments.");
        class: Option<String> = (Text, "The jar's main class.");
        master: Option<String> = (Text, "Such as `yarn`, `local[4]`, `spark://…` or `k8s://…`.");
        deploy_mode: Option<String> = (Keyword(&["client", "cluster"]), "Where the driver runs.");
        name: Option<String> = (Text, "The application's name.");
        queue: Option<String> = (Text, "The YARN queue.");
        driver_cores: Option<u64> = (Integer, "Cores for the driver.");
        driver_memory: Option<String> = (Text, "Memory for the driver, such as `2g`.");
        executors: Option<u64> = (Integer, "How many executors.");
        executor_cores: Option<u64> = (Integer, "Cores for each executor.");
        executor_memory: Option<String> = (Text, "Memory for each executor, such as `4g`.");
        jars: Vec<String> = (Texts, "Jars for the class path.");
        packages: Vec<String> = (Texts, "Maven coordinates of jars for the class path.");
        py_files: Vec<String> = (Texts, "Files for the Python path.");
        files: Vec<String> = (Texts, "Files for each executor's working directory.");
        conf: BTreeMap<String, String> = (TextMap, "Spark properties.");
        options: Vec<String> = (Texts, "More arguments for the submitting command, one a list item.");
    }
}
