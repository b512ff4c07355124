//! TLS, keep-alive and the session's time zone.

use super::{create_host, get_url, run_tasks};
use crate::workers::{assert_failed, get_output};
use serde_json::{Value, json};
use spyhop_e2e::{BackgroundProcess, Host, get_repository_root, wait_until};
use std::{fs, net::TcpListener, process::Command};
use tempfile::TempDir;

/// A server from `tests/tls-database`.
struct TlsDatabase {
    _process: BackgroundProcess,
    directory: TempDir,
    port: u16,
}

impl TlsDatabase {
    fn start(kind: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(get_repository_root().join("tests/tls-database"));
        let mut process =
            BackgroundProcess::start(command.arg(kind).arg(directory.path()).arg(port.to_string()));
        process.wait_for_line(if kind == "postgres" {
            "ready to accept connections"
        } else {
            "ready for connections"
        });
        Self { _process: process, directory, port }
    }

    /// Connects to loopback whatever `host_name` is. `DIR` in `parameters` stands for the server's directory.
    fn build_url(&self, kind: &str, user: &str, host_name: &str, parameters: &str) -> String {
        let parameters = parameters.replace("DIR", self.directory.path().to_str().unwrap());
        let database = if kind == "postgres" { "postgres" } else { "shop" };
        format!("{kind}://{user}@{host_name}:{}/{database}?hostaddr=127.0.0.1&{parameters}", self.port)
    }
}

const USER_AND_PASSWORD: &str = "tester:pass-for-tests";

/// `query` must return the column `encrypted`, as `yes` or `no`.
fn assert_tls_is_verified(host: &Host, server: &TlsDatabase, kind: &str, query: &str) {
    let url = |host_name, parameters| server.build_url(kind, USER_AND_PASSWORD, host_name, parameters);
    let plaintext_url = get_url(kind).replace("127.0.0.1", "db.test") + "?hostaddr=127.0.0.1";
    let client_certificate_parameters = "sslrootcert=DIR/ca.pem&sslcert=DIR/client.pem&sslkey=DIR/client.key";
    let cases = [
        (url("db.test", ""), Err("`sslrootcert=FILE`")),
        (url("db.test", "sslrootcert=DIR/ca.pem"), Ok("yes")),
        (url("db.test", "sslrootcert=DIR/other-ca.pem"), Err("UnknownIssuer")),
        (url("db.test", "sslrootcert=DIR/absent.pem"), Err("the file in `sslrootcert`")),
        (url("other.test", "sslrootcert=DIR/ca.pem"), Err("not valid for name")),
        (url("other.test", "sslrootcert=DIR/ca.pem&sslmode=verify-ca"), Ok("yes")),
        (url("other.test", "sslrootcert=DIR/other-ca.pem&sslmode=verify-ca"), Err("UnknownIssuer")),
        (url("other.test", "sslmode=require"), Ok("yes")),
        (url("other.test", "sslmode=disable"), Ok("no")),
        (url("127.0.0.1", ""), Ok("yes")),
        (server.build_url(kind, "holder", "db.test", client_certificate_parameters), Ok("yes")),
        (plaintext_url.clone(), Err("add `sslmode=disable`")),
        (plaintext_url.clone() + "&sslmode=require", Err("does not offer TLS")),
        (plaintext_url + "&sslmode=disable", Ok("no")),
    ];
    let tasks = cases
        .iter()
        .enumerate()
        .map(|(index, (url, _))| (format!("t{index}"), json!({"connection": url, "query": query})));
    let status = run_tasks(host, "UTC", Value::Object(tasks.collect()));
    for (index, (url, expected)) in cases.iter().enumerate() {
        match expected {
            Ok(encrypted) => {
                assert_eq!(get_output(&status, &format!("t{index}"), "encrypted"), *encrypted, "{url}")
            }
            Err(reason) => assert_failed(&status, &format!("t{index}"), reason),
        }
    }

    // The system's roots are trusted without a parameter.
    let task = json!({"sql": {"connection": url("db.test", ""), "query": query}});
    host.write("system.yaml", &json!({"tasks": {"t": task}}).to_string());
    let mut command = host.build_command(&["run", "system.yaml", "--json"]);
    let status =
        BackgroundProcess::start(command.env("SSL_CERT_FILE", server.directory.path().join("ca.pem")))
            .wait_for_exit()
            .parse_json();
    assert_eq!(get_output(&status, "t", "encrypted"), "yes");
}

/// While `sleep` runs, the kernel must show a keep-alive timer on the client's socket.
fn assert_keepalive_is_set(host: &Host, server: &TlsDatabase, kind: &str, sleep_query: &str) {
    let task = json!({"sql": {"connection": server.build_url(kind, USER_AND_PASSWORD, "127.0.0.1", ""), "query": sleep_query}});
    host.write("idle.yaml", &json!({"tasks": {"t": task}}).to_string());
    let _running = host.spawn(&["run", "idle.yaml"]);
    let remote_address = format!("0100007F:{:04X}", server.port);
    wait_until("a keep-alive timer of at most a minute", || {
        fs::read_to_string("/proc/net/tcp").unwrap().lines().any(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            // The sixth column is the pending timer: `02:` for keep-alive, then its centiseconds in hexadecimal.
            let centiseconds =
                fields[5].strip_prefix("02:").map(|ticks| u64::from_str_radix(ticks, 16).unwrap());
            fields[2] == remote_address && centiseconds.is_some_and(|remaining| remaining <= 6_000)
        })
    });
}

#[test]
#[ignore = "needs PostgreSQL: run tests/engines"]
fn postgres_sessions() {
    let (host, server) = (create_host("postgres"), TlsDatabase::start("postgres"));
    let query = "select case when ssl then 'yes' else 'no' end as encrypted from pg_stat_ssl where pid = pg_backend_pid()";
    assert_tls_is_verified(&host, &server, "postgres", query);
    assert_keepalive_is_set(&host, &server, "postgres", "select pg_sleep(900)");

    let build_task = |parameters| {
        json!({
            "connection": server.build_url("postgres", USER_AND_PASSWORD, "127.0.0.1", parameters),
            "query": "select (:t)::timestamptz::date as day, (:m)::timestamptz as midnight",
            "bind": {"t": "{{ time }}", "m": "{{ date }} 00:00"},
        })
    };
    let tasks = json!({
        "workflow": build_task(""),
        "options": build_task("options=-c%20timezone%3DAmerica/New_York"),
        "name": build_task("timezone=UTC"),
        "offset": build_task("timezone=+05:30"),
    });
    let status = run_tasks(&host, "Asia/Shanghai", tasks);
    for (task, day, offset) in
        [("workflow", 5, "+08"), ("options", 4, "-05"), ("name", 4, "+00"), ("offset", 4, "+05:30")]
    {
        let expected =
            json!({"day": format!("2027-01-0{day}"), "midnight": format!("2027-01-05 00:00:00{offset}")});
        assert_eq!(status["tasks"][task]["outputs"], expected, "{status:#}");
    }
}

#[test]
#[ignore = "needs MariaDB: run tests/engines"]
fn mariadb_sessions() {
    let (host, server) = (create_host("mariadb"), TlsDatabase::start("mariadb"));
    let query = "select if(variable_value = '', 'no', 'yes') as encrypted from information_schema.session_status \
                 where variable_name = 'ssl_cipher'";
    assert_tls_is_verified(&host, &server, "mariadb", query);
    assert_keepalive_is_set(&host, &server, "mariadb", "select sleep(900)");

    let run_query = |zone, parameters, query: &str| {
        let connection = server.build_url("mariadb", USER_AND_PASSWORD, "127.0.0.1", parameters);
        run_tasks(&host, zone, json!({"t": {"connection": connection, "query": query}}))
    };
    // 2027-01-05 and 2027-07-05, both at 00:00 UTC.
    let convert_query =
        "select concat(time(from_unixtime(1799107200)), ' ', time(from_unixtime(1814745600))) as times";
    for (zone, parameters, expected) in [
        ("UTC", "", "00:00:00 00:00:00"),
        ("America/New_York", "", "19:00:00 20:00:00"),
        ("Asia/Shanghai", "", "08:00:00 08:00:00"),
        ("Europe/Berlin", "", "01:00:00 02:00:00"),
        ("Europe/London", "timezone=+05:30", "05:30:00 05:30:00"),
    ] {
        assert_eq!(get_output(&run_query(zone, parameters, convert_query), "t", "times"), expected, "{zone}");
    }
    assert_failed(&run_query("Asia/Tokyo", "", convert_query), "t", "by the server's time zone data");

    // The server has no rules for Sydney, so the session uses its current offset, and SQL that converts another
    // instant is rejected.
    let tables = "create table stamped (at timestamp); create table plain (at datetime); select 1 as done";
    assert_eq!(get_output(&run_query("UTC", "", tables), "t", "done"), "1");
    let offset =
        "insert into plain values (now()); select timestampdiff(hour, utc_timestamp(), now()) as hours";
    assert!(["10", "11"].contains(&get_output(&run_query("Australia/Sydney", "", offset), "t", "hours")));
    let both_seasons =
        "insert into plain values ('2027-01-05 00:00:00+00:00'), ('2027-07-05 00:00:00+00:00')";
    for (query, word) in [
        (convert_query, "`from_unixtime`"),
        ("select * from shop.`stamped`", "`stamped`"),
        (both_seasons, "00:00:00+00:00`"),
    ] {
        let status = run_query("Australia/Sydney", "", query);
        assert_failed(&status, "t", word);
        assert_failed(&status, "t", "mariadb-tzinfo-to-sql");
    }
}
