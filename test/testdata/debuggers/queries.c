// Has SQLite parse, plan, sort, join and index.
#include "sqlite3-binding.h"
#include <stdio.h>

static int show(void *unused, int count, char **values, char **names) { return printf("%s=%s\n", names[0], values[0]) < 0; }

int main(void)
{
	sqlite3 *db;
	return sqlite3_open(":memory:", &db) || sqlite3_exec(db,
		"create table t(id integer primary key, name text collate nocase, size int check(size > 0)); create index n on t(name, size);"
		"create table log(what); create trigger g after update on t begin insert into log values(new.name); end;"
		"with recursive c(x) as (select 1 union all select x + 1 from c where x < 300) insert into t select x, printf('n%03d', x * 7 % 100), x from c;"
		"update t set size = size * 2 where name like 'N01%'; delete from t where id % 9 = 0; alter table t add column note default 'none';"
		"select name, sum(size), rank() over (order by count(*)) from t group by name having count(*) > 2 order by 2 desc limit 3;"
		"select json_object('a', a.name, 'b', substr(b.name, 2)) from t a left join t b on a.size = b.id where a.id in (select length(what) from log);"
		"analyze; vacuum; pragma integrity_check;", show, 0, 0) || sqlite3_close(db);
}
