package command

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/octocoral-ml/octocoral/autograd"
	"github.com/octocoral-ml/octocoral/cuda"
	"github.com/octocoral-ml/octocoral/dist"
	"github.com/octocoral-ml/octocoral/recipe"
)

// Doctor shows what this machine can do. To lack a GPU is a finding, not a failure.
type Doctor struct{}

type diagnosis struct {
	Devices []deviceFinding `json:"devices"`
	CUDA    cuda.Report     `json:"cuda"`
	Dist    dist.Report     `json:"dist"`
}

// deviceFinding sorts the recipes by how many of their three GEMMs are native:
// all, some or none. A device that cannot be opened has a Problem instead.
type deviceFinding struct {
	Name         string   `json:"name"`
	Model        string   `json:"model"`
	Problem      string   `json:"problem,omitempty"`
	Native       []string `json:"native"`
	PartlyNative []string `json:"partly_native"`
	Emulated     []string `json:"emulated"`
	hardware     string
}

// Run runs the command.
func (*Doctor) Run(console *Console) error {
	d := diagnosis{CUDA: cuda.Probe(), Dist: dist.Probe(), Devices: []deviceFinding{examine("cpu", "")}}
	for _, gpu := range d.CUDA.GPUs {
		finding := examine(fmt.Sprintf("cuda:%d", gpu.Ordinal), gpu.Name)
		finding.hardware = fmt.Sprintf(", compute capability %s, %.0f GiB", gpu.ComputeCapability, gib(gpu.MemoryBytes))
		d.Devices = append(d.Devices, finding)
	}
	return console.result(d, d.write)
}

func examine(name, model string) deviceFinding {
	f := deviceFinding{Name: name, Model: model, Native: []string{}, PartlyNative: []string{}, Emulated: []string{}}
	device, err := autograd.Open(name)
	if err != nil {
		f.Problem = err.Error()
		return f
	}
	defer device.Close()
	f.Model = device.Model()
	for _, name := range recipe.Names() {
		r, err := recipe.Named(name)
		if err != nil {
			f.Problem = err.Error()
			return f
		}
		switch autograd.Native(device, r) {
		case [3]bool{true, true, true}:
			f.Native = append(f.Native, name)
		case [3]bool{}:
			f.Emulated = append(f.Emulated, name)
		default:
			f.PartlyNative = append(f.PartlyNative, name)
		}
	}
	return f
}

func (d diagnosis) write(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(label, text string) {
		if text != "" {
			fmt.Fprintf(table, "  %s\t%s\n", label, text)
		}
	}
	for _, device := range d.Devices {
		fmt.Fprintf(table, "%s: %s%s\n", device.Name, device.Model, device.hardware)
		row("unusable", device.Problem)
		row("native", strings.Join(device.Native, ", "))
		row("partly native", strings.Join(device.PartlyNative, ", "))
		row("emulated", strings.Join(device.Emulated, ", "))
	}
	fmt.Fprintf(table, "\nCUDA, through %s (needed only for a GPU)\n", d.CUDA.DriverLayer)
	row("driver", describeLibrary(d.CUDA.Driver))
	row("NVRTC", describeLibrary(d.CUDA.NVRTC))
	row("cuBLASLt", describeLibrary(d.CUDA.CuBLASLt))
	row("GPUs", fmt.Sprint(len(d.CUDA.GPUs)))
	fmt.Fprintln(table, "\nTransports (needed only for several ranks)")
	row("Open MPI", describeLibrary(d.Dist.MPI))
	row("NCCL", describeLibrary(d.Dist.NCCL))
	fmt.Fprintln(table, "\nAn emulated recipe rounds its operands as specified, then multiplies them in a wider")
	fmt.Fprintln(table, "format: it shows the recipe's loss, but not its speed.")
	return table.Flush()
}

func describeLibrary(library cuda.Library) string {
	found := strings.TrimSpace(library.Version + " " + library.Path)
	if found != "" && library.Problem != "" {
		found += ": "
	}
	return found + library.Problem
}
