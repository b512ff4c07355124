# echo mysql://USER:PASSWORD@HOST/DATABASE | spyhop secret set mariadb-url
# spyhop run examples/engines/mariadb.yaml
description: Loads a day's sales into MariaDB or MySQL, replacing that day, reports the total, and archives the day.
params: {region: eu}

tasks:
  load:
    sql:
      connection: {secret: mariadb-url}
      query: |
        create table if not exists spyhop_sales (day date, region text, amount numeric(10, 2));
        begin;
        delete from spyhop_sales where day = :day and region = :region;
        insert into spyhop_sales values (:day, :region, 19.99), (:day, :region, 22.51);
        commit;
      bind: &slot {day: "{{ date }}", region: "{{ params.region }}"}

  total:
    needs: [load]
    sql:
      connection: {secret: mariadb-url}
      query: select region, sum(amount) as total from spyhop_sales where day = :day and region = :region group by 1
      bind: *slot

  archive:
    needs: [load]
    sql:
      connection: {secret: mariadb-url}
      query: |
        drop table if exists :archive;
        create table :archive as select * from spyhop_sales where day = :day and region = :region;
        select amount from :archive order by amount;
      identifiers: {archive: "spyhop_sales_{{ date | strftime('%Y%m%d') }}"}
      bind: *slot
      fetch: all
