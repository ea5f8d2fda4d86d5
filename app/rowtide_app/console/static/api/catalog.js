// What the account may see of the catalog.

import { list } from "./statements.js";

/**
 * Tables of every `kind`. Each has `id`, which is `database.table`, and says if it is `foreign`. A view has
 * its row of SHOW VIEWS in `view`.
 */
export async function listTables(signal) {
  const [tables, views] = await Promise.all([
    list("SHOW ALL TABLES", signal),
    list("SHOW ALL VIEWS", signal),
  ]);
  const idOf = ({ database, name }) => `${database}.${name}`;
  const viewsById = new Map(views.map((view) => [idOf(view), view]));
  return tables.map((table) => ({
    ...table,
    id: idOf(table),
    foreign: table.kind === "foreign table",
    view: viewsById.get(idOf(table)),
  }));
}

/** Whether a table is one that every server has. */
export function isBuiltIn(id) {
  return /^(system|monitor)\./.test(id);
}
