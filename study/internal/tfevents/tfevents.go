// Package tfevents encodes scalars as TensorBoard's event files.
//
// A file is a row of records, each one an Event message of TensorFlow's event.proto.
// The first gives the format's version. A wall time always takes nine bytes, so the same
// scalars lie at the same place in every file: a reader that has gone past a step
// keeps its place if the file is cut there, and the same steps are written again.
package tfevents

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// The numbers of the fields, each named after its message.
const (
	eventWallTime    = 1
	eventStep        = 2
	eventFileVersion = 3
	eventSummary     = 5
	summaryValue     = 1
	valueTag         = 1
	valueSimpleValue = 2
)

// Scalar is a point of the chart that its tag names.
type Scalar struct {
	Tag   string
	Value float32
}

// Event is an Event message, but for its wall time.
type Event []byte

// Header returns the first event of a file.
func Header() Event { return appendBytes(nil, eventFileVersion, []byte("brain.Event:2")) }

// Step returns the event of some of a step's scalars.
func Step(step int, scalars ...Scalar) Event {
	var summary []byte
	for _, scalar := range scalars {
		value := protowire.AppendTag(appendBytes(nil, valueTag, []byte(scalar.Tag)), valueSimpleValue, protowire.Fixed32Type)
		summary = appendBytes(summary, summaryValue, protowire.AppendFixed32(value, math.Float32bits(scalar.Value)))
	}
	event := protowire.AppendVarint(protowire.AppendTag(nil, eventStep, protowire.VarintType), uint64(step))
	return appendBytes(event, eventSummary, summary)
}

// Append adds events to a file, all with one wall time.
func Append(file []byte, at time.Time, events ...Event) []byte {
	seconds := math.Float64bits(float64(at.UnixMicro()) / 1e6)
	for _, event := range events {
		stamp := protowire.AppendFixed64(protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type), seconds)
		file = appendRecord(file, append(stamp, event...))
	}
	return file
}

// Match returns how many of the events a file starts with, at any wall times, and the size of their records.
func Match(file []byte, events []Event) (count, size int) {
	const lengthBytes, stampBytes = 12, 9
	for _, event := range events {
		rest := file[size:]
		if len(rest) < lengthBytes+stampBytes {
			break
		}
		record := appendRecord(nil, append(bytes.Clone(rest[lengthBytes:][:stampBytes]), event...))
		if !bytes.HasPrefix(rest, record) {
			break
		}
		count, size = count+1, size+len(record)
	}
	return count, size
}

func appendBytes(message []byte, field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), content)
}

// appendRecord adds the event's length and then the event, each followed by its checksum.
func appendRecord(file, event []byte) []byte {
	for _, part := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(event))), event} {
		file = binary.LittleEndian.AppendUint32(append(file, part...), maskedCRC(part))
	}
	return file
}

// maskedCRC is CRC-32C, rotated and offset as TFRecord files store it.
func maskedCRC(content []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)), -15) + 0xA282EAD8
}
