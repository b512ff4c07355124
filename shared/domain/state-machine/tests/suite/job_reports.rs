//! A worker writes an attempt's job, so its report must be safe to display.

use spyhop_state_machine::report::JobReport;
use spyhop_worker_protocol::ExternalJob;

#[test]
fn text_is_truncated_and_has_no_control_characters() {
    let job = ExternalJob {
        label: "a\nb".into(),
        id: "x".repeat(301),
        state: "\x1b[2J".into(),
        ..Default::default()
    };
    let JobReport { label, id, state, .. } = JobReport::from(&job);
    assert_eq!((&*label, id, &*state), ("a b", "x".repeat(300) + "…", " [2J"));
}

#[test]
fn only_a_plain_https_url_is_kept() {
    let get_url =
        |url: &str| JobReport::from(&ExternalJob { url: Some(url.into()), ..Default::default() }).url;
    let valid_url = "https://jobs.example/?a=1#/runs/j-1";
    assert_eq!(get_url(valid_url).as_deref(), Some(valid_url));
    let oversized_url = format!("https://jobs.example/{}", "x".repeat(2_000));
    for url in
        ["http://jobs.example/", "javascript:0", "https://a b", "https://a/\"", "https://a\n", &oversized_url]
    {
        assert_eq!(get_url(url), None, "{url}");
    }
}
