// Reads the data and then the scripts from stdin. For each script, writes its result, or "!" and
// the exception class. Each input and each output is terminated by NUL.

import org.codehaus.groovy.ast.ClassCodeExpressionTransformer
import org.codehaus.groovy.ast.ClassNode
import org.codehaus.groovy.ast.expr.ClosureExpression
import org.codehaus.groovy.ast.expr.ConstantExpression
import org.codehaus.groovy.ast.expr.Expression
import org.codehaus.groovy.classgen.GeneratorContext
import org.codehaus.groovy.control.CompilePhase
import org.codehaus.groovy.control.CompilerConfiguration
import org.codehaus.groovy.control.SourceUnit
import org.codehaus.groovy.control.customizers.CompilationCustomizer

def configuration = new CompilerConfiguration()
// Elasticsearch 2 compiles for invokedynamic, which has no shortcuts for primitives.
configuration.optimizationOptions.int = false
// It also compiles every decimal literal as a double.
configuration.addCompilationCustomizers(new CompilationCustomizer(CompilePhase.CONVERSION) {
    void call(SourceUnit unit, GeneratorContext context, ClassNode node) {
        new DoubleLiterals(unit: unit).visitClass(node)
    }
})

class DoubleLiterals extends ClassCodeExpressionTransformer {
    def unit

    SourceUnit getSourceUnit() { unit }

    Expression transform(Expression expression) {
        if (expression instanceof ConstantExpression && expression.value instanceof BigDecimal) {
            return new ConstantExpression(expression.value.doubleValue())
        }
        if (expression instanceof ClosureExpression) {
            expression.code.visit(this)
        }
        super.transform(expression)
    }
}

def sources = System.in.getText('UTF-8').split('\0')
def data = new GroovyShell(configuration).parse(sources.head())
for (source in sources.tail()) {
    def ctx = [_source: data.run()]
    try {
        def binding = new Binding(ctx: ctx, params: data.run())
        new GroovyShell(binding, configuration).evaluate('import java.math.*; import java.text.*;' + source)
        print ctx._source.x + '\0'
    } catch (Throwable error) {
        print '!' + error.class.simpleName + '\0'
    }
}
