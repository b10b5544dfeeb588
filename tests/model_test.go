package tests

import (
	"math/rand/v2"
	"slices"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/internal/backend"
	"github.com/octocoral-ml/octocoral/internal/testing/kerneltest"
	"github.com/octocoral-ml/octocoral/nn"
	"github.com/octocoral-ml/octocoral/optim"
	"github.com/octocoral-ml/octocoral/quant"
)

const vocabulary, width, sequences, tokens = 16, 16, 2, 4

// model is a GPT of one block, with a tied head.
type model struct {
	e         *env
	embedding *nn.Embedding
	head      *nn.Embedding // the embedding, unless a test unties it
	attention *nn.CausalSelfAttention
	mlp       *nn.LayerNormMLP
	norm      *nn.Norm
}

func (e *env) model(r quant.Recipe) *model {
	m := &model{
		e:         e,
		embedding: must(nn.NewEmbedding(vocabulary, width, e.options("tokens", r))),
		attention: must(nn.NewCausalSelfAttention(width, 2, e.options("attention", r))),
		mlp:       must(nn.NewLayerNormMLP(width, 2*width, e.options("mlp", r))),
		norm:      must(nn.NewNorm(width, e.options("norm", r))),
	}
	m.head = m.embedding
	m.embedding.Positions = must(nn.NewEmbedding(tokens, width, e.options("positions", r)))
	return m
}

func (m *model) params() []*autograd.Param {
	return slices.Concat(m.embedding.Params(), m.attention.Params(), m.mlp.Params(), m.norm.Params())
}

// weightsOf returns all the parameters' values, end to end.
func weightsOf(params []*autograd.Param) (all []float32) {
	for _, p := range params {
		all = append(all, must(p.Read())...)
	}
	return all
}

// session is one graph of a model.
type session struct {
	*graph
	ids, targets, loss *gorgonia.Node
	// stream is the residual stream before, between and after the two branches.
	stream []*gorgonia.Node
}

func (m *model) forward() *session {
	s := &session{graph: m.e.graph()}
	blank := make([]int32, sequences*tokens)
	s.ids, s.targets = s.input("ids", dense(blank, sequences, tokens)), s.input("targets", dense(blank, sequences, tokens))
	x := must(m.embedding.Forward(s.ids))
	mixed := must(gorgonia.Add(x, must(m.attention.Forward(x))))
	last := must(gorgonia.Add(mixed, must(m.mlp.Forward(mixed))))
	s.loss, s.stream = must(m.head.Loss(must(m.norm.Forward(last)), s.targets)), []*gorgonia.Node{x, mixed, last}
	return s
}

func (m *model) backward() *session {
	s := m.forward()
	must(gorgonia.Grad(s.loss, s.nodes(m.params()...)...))
	return s
}

// trainer returns a session on our VM, with a solver unless options has one.
func (m *model) trainer(options autograd.VMOptions) *session {
	if options.Solver == nil {
		options.Solver = m.e.adamW(optim.AdamWOptions{Rate: 0.02})
	}
	s := m.backward()
	s.useVM(options)
	return s
}

// load sets the inputs to a numbered batch, in which each token decides its target.
func (s *session) load(batch int) {
	random := rand.New(rand.NewPCG(uint64(batch), 3))
	ids, targets := make([]int32, sequences*tokens), make([]int32, sequences*tokens)
	for i := range ids {
		ids[i] = random.Int32N(vocabulary / 4)
		targets[i] = (5*ids[i] + 3) % vocabulary
	}
	require.NoError(s.e, gorgonia.Let(s.ids, dense(ids, sequences, tokens)))
	require.NoError(s.e, gorgonia.Let(s.targets, dense(targets, sequences, tokens)))
}

// losses runs count batches, from first on.
func (s *session) losses(first, count int) (losses []float32) {
	for batch := range count {
		s.load(first + batch)
		s.run()
		losses = append(losses, valueOf(s.loss)...)
	}
	return losses
}

// state is what lasts from step to step, by kind, as bytes.
type state map[string][]byte

// stateOf reads what the kernels of a whole step keep on the device.
func (e *env) stateOf(step []backend.Kernel) state {
	s := state{}
	read := func(kind string, root any) {
		kerneltest.Walk(root, func(t *backend.Tensor) {
			bytes := make([]byte, t.Size())
			require.NoError(e, e.spy.Read(bytes, *t))
			s[kind] = append(s[kind], bytes...)
		})
	}
	readUpdate := func(t backend.WeightUpdate) {
		read("weights", &t.Weight)
		read("copies", &[]backend.Packed{{Codes: t.Dense}, t.Rows.Packed, t.Cols.Packed})
	}
	for _, t := range only[*backend.AdamW](step)[0].Tensors {
		readUpdate(t.WeightUpdate)
		read("moments", &[]backend.Packed{t.M, t.V})
	}
	for group, k := range only[*backend.Muon](step) {
		for i, t := range k.Tensors {
			readUpdate(t.WeightUpdate)
			read("moments", &only[*backend.Momentum](step)[group].Tensors[i].M)
		}
	}
	for _, k := range only[*backend.UpdateHistories](step) {
		read("amax histories", k)
	}
	return s
}

func (e *env) sameState(what string, want, got state) {
	e.Helper()
	for kind, bytes := range want {
		require.Len(e, got[kind], len(bytes), "%s: %s", what, kind)
		for i := range bytes {
			if got[kind][i] != bytes[i] {
				e.Errorf("%s: byte %d of the %d of %s is %#x, want %#x", what, i, len(bytes), kind, got[kind][i], bytes[i])
				break
			}
		}
	}
}

// trainOnTape trains under the stock machine, and returns the losses.
func (m *model) trainOnTape(solver gorgonia.Solver, steps int) (losses []float32) {
	s := m.backward()
	defer s.useTape().close()
	for step := range steps {
		losses = append(losses, s.losses(step, 1)...)
		require.NoError(m.e, solver.Step(gorgonia.NodesToValueGrads(s.nodes(m.params()...))))
	}
	return losses
}
