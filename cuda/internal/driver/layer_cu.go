//go:build cu

package driver

import (
	"reflect"
	"unsafe"

	"gorgonia.org/cu"
)

// Layer names what serves the driver's calls in this build.
const Layer = "gorgonia.org/cu"

// handle is one of cu's types that wrap a handle or an address and nothing else.
type handle interface {
	cu.CUContext | cu.Stream | cu.Event | cu.Module | cu.Function | cu.DevicePtr
}

// Raw returns the driver's own handle, which cu does not export.
func Raw[H handle](h H) uintptr { return *(*uintptr)(unsafe.Pointer(&h)) }

func as[H handle](raw uintptr) H { return *(*H)(unsafe.Pointer(&raw)) }

// code returns the CUresult in one of cu's errors, whose type is not exported.
func code(err error) Result {
	if err == nil {
		return Success
	}
	if value := reflect.ValueOf(err); value.CanInt() {
		return Result(value.Int())
	}
	return Result(cu.Unknown)
}

// made stores the handle that a call of cu returned.
func made[H handle](out *uintptr, h H, err error) Result {
	*out = Raw(h)
	return code(err)
}

// useLayer routes through cu every call that it has. Graphs, pinned memory and
// function attributes stay with purego.
func (d *Driver) useLayer() {
	d.useDevices()
	d.useMemory()
	d.useStreams()
	d.useModules()
}

func (d *Driver) useDevices() {
	d.DeviceCount = func(out *int32) Result {
		count, err := cu.NumDevices()
		*out = int32(count)
		return code(err)
	}
	d.Device = func(out *int32, ordinal int32) Result {
		device, err := cu.GetDevice(int(ordinal))
		*out = int32(device)
		return code(err)
	}
	d.DeviceName = func(out []byte, _, device int32) Result {
		name, err := cu.Device(device).Name()
		copy(out, name+"\x00")
		return code(err)
	}
	d.DeviceAttribute = func(out *int32, attribute, device int32) Result {
		value, err := cu.Device(device).Attribute(cu.DeviceAttribute(attribute))
		*out = int32(value)
		return code(err)
	}
	d.DeviceMemory = func(out *int64, device int32) Result {
		bytes, err := cu.Device(device).TotalMem()
		*out = bytes
		return code(err)
	}
	d.RetainContext = func(out *uintptr, device int32) Result {
		context, err := cu.Device(device).RetainPrimaryCtx()
		return made(out, context, err)
	}
	d.ReleaseContext = func(device int32) Result { return code(cu.Device(device).ReleasePrimaryCtx()) }
	d.PushContext = func(context uintptr) Result { return code(cu.PushCurrentCtx(as[cu.CUContext](context))) }
	d.PopContext = func(out *uintptr) Result {
		context, err := cu.PopCurrentCtx()
		return made(out, context, err)
	}
}

func (d *Driver) useMemory() {
	d.MemoryInfo = func(free, total *int64) Result {
		var err error
		*free, *total, err = cu.MemInfo()
		return code(err)
	}
	d.Alloc = func(out *uintptr, size int) Result {
		address, err := cu.MemAlloc(int64(size))
		return made(out, address, err)
	}
	d.Free = func(address uintptr) Result { return code(cu.MemFree(cu.DevicePtr(address))) }
	d.Fill = func(dst uintptr, value byte, size int, stream uintptr) Result {
		return code(cu.MemsetD8Async(cu.DevicePtr(dst), value, int64(size), as[cu.Stream](stream)))
	}
	d.Upload = func(dst uintptr, src unsafe.Pointer, size int, stream uintptr) Result {
		return code(cu.MemcpyHtoDAsync(cu.DevicePtr(dst), src, int64(size), as[cu.Stream](stream)))
	}
	d.Download = func(dst unsafe.Pointer, src uintptr, size int, stream uintptr) Result {
		return code(cu.MemcpyDtoHAsync(dst, cu.DevicePtr(src), int64(size), as[cu.Stream](stream)))
	}
}

func (d *Driver) useStreams() {
	d.CreateStream = func(out *uintptr, flags uint32) Result {
		stream, err := cu.MakeStream(cu.StreamFlags(flags))
		return made(out, stream, err)
	}
	d.DestroyStream = func(stream uintptr) Result { return code(new(as[cu.Stream](stream)).Destroy()) }
	d.AwaitStream = func(stream uintptr) Result { return code(as[cu.Stream](stream).Synchronize()) }
	d.CreateEvent = func(out *uintptr, flags uint32) Result {
		event, err := cu.MakeEvent(cu.EventFlags(flags))
		return made(out, event, err)
	}
	d.DestroyEvent = func(event uintptr) Result { return code(cu.DestroyEvent(new(as[cu.Event](event)))) }
	d.Record = func(event, stream uintptr) Result { return code(as[cu.Event](event).Record(as[cu.Stream](stream))) }
	d.AwaitEvent = func(event uintptr) Result { return code(as[cu.Event](event).Synchronize()) }
	d.Elapsed = func(out *float32, start, end uintptr) Result {
		milliseconds, err := as[cu.Event](start).Elapsed(as[cu.Event](end))
		*out = float32(milliseconds)
		return code(err)
	}
}

func (d *Driver) useModules() {
	d.LoadModule = func(out *uintptr, cubin []byte) Result {
		// C.CString copies the whole string, zeros included, and a cubin gives its own length.
		module, err := cu.LoadData(string(cubin))
		return made(out, module, err)
	}
	d.UnloadModule = func(module uintptr) Result { return code(as[cu.Module](module).Unload()) }
	d.Function = func(out *uintptr, module uintptr, name string) Result {
		function, err := as[cu.Module](module).Function(name)
		return made(out, function, err)
	}
	d.Launch = func(l *Launch, stream uintptr) Result {
		return code(as[cu.Function](l.Function).Launch(l.Grid[0], l.Grid[1], l.Grid[2], l.Block[0], l.Block[1], l.Block[2],
			l.Shared, as[cu.Stream](stream), l.Arguments))
	}
}
