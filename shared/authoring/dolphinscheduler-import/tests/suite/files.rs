//! Tests the files that the importer reads and writes.

use crate::{Import, build_export, build_shell_task, get_fixture_path};
use serde_json::json;
use spyhop_dolphinscheduler_import::import_dolphinscheduler;
use std::{env, fs};

#[test]
fn the_fixtures_give_the_expected_files() {
    let import = Import::from_paths(&[get_fixture_path("sales.json"), get_fixture_path("tour.yaml")]);
    let names: Vec<_> = import.report.workflows.iter().map(|workflow| workflow.name.as_str()).collect();
    assert_eq!(names, ["订单导入", "daily_sales", "publish-report", "tour", "feed"]);
    spyhop_workflow_parser::load_all(&[import.output_directory.path().into()], None)
        .unwrap_or_else(|diagnostics| panic!("{diagnostics}"));
    for name in ["daily_sales.yaml", "tour.yaml"] {
        assert_eq!(
            import.read_file(name),
            fs::read_to_string(get_fixture_path("expected").join(name)).unwrap()
        );
    }
}

#[test]
fn equivalent_exports_give_the_same_file() {
    let original = fs::read_to_string(get_fixture_path("sales.json")).unwrap();
    let variants = [
        format!("\u{feff}{}", original.replace('\n', "\r\n")),
        original.replace("\"process", "\"workflow").replace("SUB_PROCESS", "SUB_WORKFLOW"),
        original.replace("\"name\"", "\"newKey\": {\"a\": null}, \"name\""),
        original.replace("9007199254740993204", "\"9007199254740993204\""),
        original.replace("\": 0,", "\": 0.0,"),
        original.replace("[],", "null,").replace("\"delayTime\": 0", "\"delayTime\": null"),
    ];
    let expected = Import::from_bytes("a.json", &original).read_file("daily_sales.yaml");
    for variant in variants {
        assert_eq!(Import::from_bytes("A.JSON", variant).read_file("daily_sales.yaml"), expected);
    }
}

#[test]
fn a_bad_input_is_named_and_does_not_stop_the_rest() {
    let valid_export = build_export(&[], &[build_shell_task("t", "true")], "").to_string();
    let cases: [(&str, &[u8], &str); 9] = [
        ("old.json", br#"[{"processDefinitionName": "a", "processDefinitionJson": "{}"}]"#, "1.x export"),
        ("cut.json", &valid_export.as_bytes()[..40], "truncated at line 1, column 40"),
        ("other.json", b"[3]", "not a DolphinScheduler export"),
        ("broken.json", b"[1,,]", "not valid JSON"),
        ("empty.json", b"\n", "it is empty"),
        ("gbk.json", b"[\"\xb6\xa9\"]", "UTF-8"),
        ("cut.yaml", b"workflow:\n  name: \"a", "truncated"),
        ("half.yaml", b"workflow:\n  name: a\ntasks:\n", "truncated"),
        ("ours.yaml", b"tasks: {a: {shell: x}}", "not a pydolphinscheduler file"),
    ];
    let input = tempfile::tempdir().unwrap();
    fs::write(input.path().join("zz.json"), &valid_export).unwrap();
    cases.iter().for_each(|(name, content, _)| fs::write(input.path().join(name), content).unwrap());
    let report = Import::from_paths(&[input.path().into(), input.path().join("absent.json")]).report;
    assert_eq!((report.workflows.len(), report.errors.len()), (1, cases.len() + 1), "{report}");
    for (name, _, cause) in cases {
        assert!(
            report.errors.iter().any(|error| error.path.ends_with(name) && error.cause.contains(cause)),
            "{name}: {report}"
        );
    }
}

#[test]
fn no_file_is_overwritten() {
    let import = Import::from_paths(&[get_fixture_path("sales.json")]);
    let import_again =
        || import_dolphinscheduler(&[get_fixture_path("sales.json")], import.output_directory.path());
    assert!(!import_again().has_errors());
    fs::write(import.output_directory.path().join("daily_sales.yaml"), "edited").unwrap();
    let report = import_again();
    assert!(
        report.errors[0].cause.contains("was not overwritten") && report.workflows.len() == 2,
        "{report}"
    );
    assert_eq!(import.read_file("daily_sales.yaml"), "edited");
}

#[test]
fn names_are_unique_and_stay_in_the_output_directory() {
    let build_named_export = |code: u32, name: &str, version: u32| {
        let mut export = build_export(
            &[],
            &[build_shell_task("a/b", "true"), build_shell_task("a b", &format!("echo {version}"))],
            "",
        );
        export["workflowDefinition"] = json!({"code": code, "name": name, "version": version});
        export
    };
    let import = Import::from_export(&json!([
        build_named_export(1, "../w", 1),
        build_named_export(1, "../w", 2),
        build_named_export(2, "W", 1),
        build_named_export(3, "spyhop", 1),
        build_named_export(4, "Mo\u{308}n हिन्दी", 1)
    ]));
    let names: Vec<_> = import.report.workflows.iter().map(|workflow| workflow.name.as_str()).collect();
    assert_eq!(names, ["w", "W_2", "spyhop_2", "Mo\u{308}n_हिन्दी"]);
    assert_eq!(import.parse_yaml()["tasks"], json!({"a_b": {"shell": "true"}, "a_b_2": {"shell": "echo 2"}}));
}

#[test]
fn macros_report_missing_files_and_variables() {
    let yaml = "workflow: {name: w}\ntasks:\n  - {name: a, task_type: Shell, command: '$FILE{\"gone.sh\"}'}\n  \
        - {name: b, task_type: Shell, command: 'echo $ENV{CARGO_PKG_NAME} $ENV{NOT_SET_HERE}'}";
    let import = Import::from_bytes("w.yml", yaml);
    import
        .assert_report_contains("it needs the file `gone.sh`")
        .assert_report_contains("`$ENV{NOT_SET_HERE}` is not set");
    assert_eq!(
        import.parse_yaml()["tasks"]["b"]["shell"],
        "echo spyhop-dolphinscheduler-import $NOT_SET_HERE"
    );
}

#[test]
#[ignore = "needs SPYHOP_DOLPHINSCHEDULER_SAMPLES, a directory of public exports and YAML files"]
fn public_samples_validate_or_report_their_missing_inputs() {
    let directory =
        env::var_os("SPYHOP_DOLPHINSCHEDULER_SAMPLES").expect("SPYHOP_DOLPHINSCHEDULER_SAMPLES is set");
    let import = Import::from_paths(&[directory.into()]);
    println!("{}", import.report);
    assert!(!import.report.has_errors() && !import.report.workflows.is_empty());
    for workflow in &import.report.workflows {
        for diagnostic in &workflow.diagnostics {
            let expected_causes =
                ["no counterpart of the task type", "it needs the file", "it needs the workflow", ".jar"];
            assert!(
                expected_causes.iter().any(|cause| diagnostic.contains(cause)),
                "{}: {diagnostic}",
                workflow.name
            );
        }
    }
}

#[test]
fn mutated_files_are_imported_or_reported_as_errors() {
    for name in ["sales.json", "tour.yaml", "feed.yaml"] {
        let directory = tempfile::tempdir().unwrap();
        std::fs::copy(crate::get_fixture_path("load.sql"), directory.path().join("load.sql")).unwrap();
        spyhop_fuzz_support::fuzz(
            &[std::fs::read_to_string(crate::get_fixture_path(name)).unwrap()],
            300,
            |text| {
                std::fs::write(directory.path().join(name), text).unwrap();
                let report = Import::from_paths(&[directory.path().join(name)]).report;
                assert!(!report.workflows.is_empty() || !report.errors.is_empty(), "{report}");
                report.errors.is_empty()
            },
        );
    }
}
