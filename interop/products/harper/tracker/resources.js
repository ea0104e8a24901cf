// Restricts each table's rows to the tenant that created them. A user's name is its tenant.
import { tables } from "harper";

async function requireOwnRow(table, id, { user }) {
  if ((await table.get(id))?.tenant !== user?.username) {
    throw Object.assign(new Error("Not found"), { statusCode: 404 });
  }
}

function restrictToTenant(table) {
  async function authorizeWrite(id, body, context) {
    const row = await body;
    if (id != null) await requireOwnRow(table, id, context);
    if (row.ticketId != null) await requireOwnRow(tables.Ticket, row.ticketId, context);
    return { ...row, tenant: context.user.username };
  }

  return class extends table {
    static async get(target, context) {
      await requireOwnRow(table, target.id, context);
      return super.get(target, context);
    }
    static search(target, context) {
      target.rowFilter = (row) => row.tenant === context.user?.username;
      return super.search(target, context);
    }
    static async post(target, body, context) {
      return super.post(target, await authorizeWrite((await body).id, body, context), context);
    }
    static async put(target, body, context) {
      return super.put(target, await authorizeWrite(target.id, body, context), context);
    }
    static async patch(target, body, context) {
      return super.patch(target, await authorizeWrite(target.id, body, context), context);
    }
    static async delete(target, context) {
      await requireOwnRow(table, target.id, context);
      return super.delete(target, context);
    }
  };
}

export const Ticket = restrictToTenant(tables.Ticket);
export const Note = restrictToTenant(tables.Note);
