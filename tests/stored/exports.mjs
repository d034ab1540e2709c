// What the TypeScript client exports, with its members. Run in typescript/, on standard input.
import ts from "typescript";

const files = ["dist/index.d.ts", "dist/node.d.ts"];
const program = ts.createProgram(files, { strict: true, module: ts.ModuleKind.NodeNext });
const checker = program.getTypeChecker();
const isOurs = (it) => it.declarations?.some((at) => /dist.(?!openapi)/.test(at.getSourceFile().fileName));
// As it is declared, so that a further field of a schema changes no line.
const declared = (it) => it.declarations[0].getText().replace(/\/\*[^]*?\*\/|\s+/g, " ");

for (const file of files) {
  for (const named of checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)))) {
    const each = named.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(named) : named;
    const name = `${file.slice(5, -5)} ${each.name}`;
    console.log(each.flags & ts.SymbolFlags.Function ? `${name}: ${declared(each)}` : name);
    const made = each.name === "Client" && each.members.get(ts.InternalSymbolName.Constructor);
    if (made) console.log(`${name}: ${declared(made)}`);
    for (const it of checker.getDeclaredTypeOfSymbol(each).getProperties().filter(isOurs)) {
      if (!it.name.startsWith("#")) console.log(`${name}: ${declared(it)}`);
    }
  }
}
