using System;
using System.Collections.Generic;
using System.IO;
using System.Net.Sockets;
using System.Text;

namespace World360
{
    /// <summary>ZeroMQ's wire protocol, ZMTP 3.0, for one client connection without encryption.</summary>
    public sealed class ZmtpConnection : IDisposable
    {
        const int More = 1, Long = 2, Command = 4; // a frame's flags
        const int MaxPartBytes = 64 << 20, MaxParts = 8;

        readonly TcpClient tcp = new TcpClient { NoDelay = true };
        BinaryReader reader;
        Stream stream;

        /// <summary>Connects as a "SUB" or a "DEALER". A longer silence than the timeout throws.</summary>
        public void Open(string host, int port, string socketType, int timeoutMilliseconds)
        {
            tcp.Connect(host, port);
            tcp.ReceiveTimeout = timeoutMilliseconds;
            stream = tcp.GetStream();
            reader = new BinaryReader(stream);

            var greeting = new byte[64];
            greeting[0] = 0xFF;
            greeting[9] = 0x7F;
            greeting[10] = 3;
            Encoding.ASCII.GetBytes("NULL").CopyTo(greeting, 12);
            stream.Write(greeting, 0, greeting.Length);
            byte[] theirs = ReadExactly(64);
            if (theirs[0] != 0xFF || theirs[10] < 3)
                throw new InvalidDataException("not a ZeroMQ publisher");
            if (Encoding.ASCII.GetString(theirs, 12, 20).TrimEnd('\0') != "NULL")
                throw new InvalidDataException("the publisher needs CURVE keys, which this client does not support");

            // The command's name, then one property: each name after its 1-byte length, the value after its 4-byte one.
            string ready = "\u0005READY\u000BSocket-Type\0\0\0" + (char)socketType.Length + socketType;
            WriteFrame(Command, Encoding.ASCII.GetBytes(ready));
            int flags;
            ReadFrame(out flags); // their READY
        }

        public void Subscribe(string topic)
        {
            Send("\u0001" + topic);
        }

        /// <summary>Sends one message, whose parts are under 256 bytes each.</summary>
        public void Send(params string[] parts)
        {
            for (int i = 0; i < parts.Length; i++)
                WriteFrame(i + 1 < parts.Length ? More : 0, Encoding.UTF8.GetBytes(parts[i]));
        }

        public List<byte[]> Receive()
        {
            var parts = new List<byte[]>();
            while (parts.Count < MaxParts)
            {
                int flags;
                byte[] body = ReadFrame(out flags);
                if ((flags & Command) != 0) continue;
                parts.Add(body);
                if ((flags & More) == 0) return parts;
            }
            throw new InvalidDataException("a message of too many parts");
        }

        /// <summary>Also ends an Open or a Receive that another thread is waiting in.</summary>
        public void Dispose()
        {
            tcp.Close();
        }

        void WriteFrame(int flags, byte[] body)
        {
            stream.Write(new[] { (byte)flags, checked((byte)body.Length) }, 0, 2);
            stream.Write(body, 0, body.Length);
        }

        byte[] ReadFrame(out int flags)
        {
            flags = reader.ReadByte();
            ulong size = 0;
            foreach (byte digit in ReadExactly((flags & Long) != 0 ? 8 : 1))
                size = size << 8 | digit;
            if (size > MaxPartBytes) throw new InvalidDataException("a message of " + size + " bytes");
            return ReadExactly((int)size);
        }

        byte[] ReadExactly(int count)
        {
            byte[] bytes = reader.ReadBytes(count);
            if (bytes.Length < count) throw new EndOfStreamException("the publisher closed the connection");
            return bytes;
        }
    }
}
