package query

import (
	"context"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/query/shape"
	"github.com/fleetgate/fleetgate/internal/query/where"
)

// maxCustomShapes and customShapeFor bound how many CRD schemas are cached, and for how long.
const (
	maxCustomShapes = 64
	customShapeFor  = 30 * time.Second
)

// freeExpressionBytes of an expression are not reserved, because the limit on watches already bounds their total.
const freeExpressionBytes = 16 << 10

// Compiler holds what all queries of one gateway share: the CEL environment, the shapes of types, and the limit on
// concurrent scans.
type Compiler struct {
	expressions  func() (*where.Compiler, error) // sets CEL up at its first use
	goTypes      shape.GoTypes
	customShapes *utilcache.LRUExpireCache
	cores        cores
	images       image.Parser
}

// NewCompiler returns a Compiler.
func NewCompiler() *Compiler {
	return &Compiler{expressions: sync.OnceValues(where.NewCompiler), customShapes: utilcache.NewLRUExpireCache(maxCustomShapes), cores: newCores()}
}

func (q *Query) parseWhere(in Input) error {
	if err := in.Limits.checkSize("expression", in.Where); err != nil {
		return err
	}
	expressions, err := q.compiler.expressions()
	if err != nil {
		return err
	}
	if q.where, err = expressions.Compile(in.Where, in.Limits.Terms, in.Limits.Cost); err != nil {
		return err
	}
	q.where.Now = in.Now
	q.unreserved = max(0, q.where.Bytes-freeExpressionBytes)
	if in.GoType != nil {
		q.run, err = q.where.For(q.compiler.goTypes.Of(in.GoType))
	} else {
		q.awaitsSchema = q.awaitsSchema || q.where.NeedsSchema
		q.run, err = q.where.For(q.compiler.goTypes.Custom(nil))
	}
	return err
}

// Reserve reserves the request's memory for a large expression, which a watch may hold for a long time.
// Further calls reserve nothing more.
func (q *Query) Reserve(ctx context.Context) error {
	bytes := q.unreserved
	q.unreserved = 0
	return budget.From(ctx).Reserve(ctx, bytes)
}

// AwaitsSchema reports whether UseSchemas could change the answer.
func (q *Query) AwaitsSchema() bool { return q.awaitsSchema }

// UseSchemas gives the query the schemas of its custom type, which say which fields are quantities or default to zero.
// Call it before testing any object. If read reports that it got all the schemas, they are cached under source.
func (q *Query) UseSchemas(source string, read func() (schemas []*apiextensionsv1.JSONSchemaProps, all bool)) (err error) {
	q.awaitsSchema = false
	remembered, _ := q.compiler.customShapes.Get(source)
	object, ok := remembered.(*shape.Shape)
	if ok && q.where != nil { // the CRD may have changed, so read it again before refusing the expression
		run, err := q.where.For(object)
		ok = err == nil && len(run.Undeclared) == 0
	}
	if !ok {
		schemas, all := read()
		object = q.compiler.goTypes.Custom(schemas)
		if all {
			q.compiler.customShapes.Add(source, object, customShapeFor)
		}
	}
	for i := range q.order {
		q.order[i].field.useShape(object)
	}
	for i := range q.fields {
		q.fields[i].useShape(object)
	}
	for i := range q.sums {
		if q.sums[i].field.useShape(object); q.sums[i].field.noAmount {
			return errNoAmount(q.sums[i])
		}
	}
	if q.where != nil {
		q.run, err = q.where.For(object)
	}
	return err
}
